"""Runs all the stages of a recipe, from files to a submission. Finished stages are skipped.

python -m nq.run --output_dir=runs/second --train=simplified-nq-train.jsonl \\
    --dev=nq-dev-all.jsonl.gz --test=simplified-nq-test.jsonl
"""

from collections.abc import Sequence
from typing import Any

from absl import flags

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.path(
    "output_dir", "Gets a folder for each stage, and the test pages' submission.csv.", required=True
)
COMMAND.paths("train", "Labelled pages to train on.")
COMMAND.paths("dev", "Labelled pages, for choosing the best weights and fitting the thresholds.")
COMMAND.paths("test", "Pages to answer.")
COMMAND.paths("squad", "SQuAD, for recipes that train on it first.")
COMMAND.path("stage", "Run this stage alone.")
COMMAND.path("init_from", "A model folder to start from, in place of the pretrained weights.")
COMMAND.path(
    "records_dir", "Where records are kept, for runs to share; by default, in --output_dir."
)
COMMAND.holdout_flag()
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.reading_flags()
COMMAND.imports_flag()


def main(arguments: Sequence[str]) -> None:
    """All stages in this process, where any part that it has defined is known."""
    options = COMMAND.parse(arguments)
    runner, run = _plan(options, cli.device(options))
    runner.run(run, options.stage)


def _main_with_stage_processes(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.pipeline import _stage_processes

    def begin(device: Any) -> Any:
        runner, run = _plan(options, device)
        return runner._begin(run, options.stage)

    if _stage_processes.is_child():
        _stage_processes.work(cli.device_request(options), begin, options.output_dir)
    elif _stage_processes.is_possible(arguments):
        _stage_processes.supervise(arguments, options.output_dir)
    else:
        main(arguments)


def _plan(options: flags.FlagValues, device: Any) -> tuple[Any, Any]:
    from nq.config import resolve
    from nq.pipeline.context import SOURCES, RunInputs
    from nq.pipeline.run import load_run
    from nq.pipeline.runner import Runner
    from nq.recipes.loading import read_settings

    run = load_run(options.gin_file, options.gin_param)
    sources = {name: cli.source(options, name) for name in SOURCES}
    inputs = RunInputs(
        **sources,
        holdout=options.holdout,
        init_from=options.init_from,
        allow_imports=options.allow_imports,
        inherited=resolve.inherited(read_settings(options.gin_file, options.gin_param)),
    )
    return Runner(inputs, options.output_dir, device, options.records_dir), run


if __name__ == "__main__":
    COMMAND.run(_main_with_stage_processes)
