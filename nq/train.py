"""Trains a model on records. Run it again to resume from the last checkpoint.

python -m nq.train --records_dir=runs/records --model_dir=runs/model --dev=nq-dev-all.jsonl.gz
"""

from collections.abc import Sequence

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.path("records_dir", "Records from nq.create_tfrecords.", required=True)
COMMAND.path("model_dir", "Where the model goes.", required=True)
COMMAND.paths("dev", "Labelled pages, for choosing the best weights and fitting the thresholds.")
COMMAND.path("stage", "Which of the recipe's training stages; by default, the first on NQ.")
COMMAND.path("init_from", "A model folder to start from, in place of the pretrained weights.")
COMMAND.path("teacher", "The model folder that a distilling stage learns from.")
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.reading_flags()
COMMAND.imports_flag()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    device = cli.device(options)
    from nq.inference.model_folder import open_model_folder
    from nq.pipeline.dev import Dev
    from nq.pipeline.run import load_run
    from nq.pipeline.training.job import TrainingJob
    from nq.pipeline.training.making_model import train
    from nq.system import console

    stage = load_run(options.gin_file, options.gin_param).training_stage(options.stage)
    if stage.init_from and not options.init_from:
        console.notice(
            f"the stage {stage.name} starts from the stage {stage.init_from} only with --init_from;"
            " this run starts from the pretrained weights"
        )
    if not options.dev:
        cli.report_idle(options, "without --dev", "max_examples", "num_workers", "skip_bad_records")
    dev = Dev(cli.source(options, "dev")) if options.dev else None
    init_from, teacher = (
        open_model_folder(path, allow_imports=options.allow_imports) if path else None
        for path in (options.init_from, options.teacher)
    )
    job = TrainingJob(stage.recipe, options.records_dir, options.model_dir, dev, init_from, teacher)
    train(job, device)


if __name__ == "__main__":
    COMMAND.run(main)
