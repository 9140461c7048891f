"""Scores every candidate of the training pages, so that hard negatives can be drawn.

python -m nq.mine --model_dir=runs/uniform --input=simplified-nq-train.jsonl --output_dir=runs/mined
"""

from collections.abc import Sequence

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.paths("input", "The training pages.", required=True)
COMMAND.path("output_dir", "Where the scores go.", required=True)
COMMAND.path("model_dir", "The model that scores them.", required=True)
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.reading_flags()
COMMAND.imports_flag()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    device = cli.device(options)
    from nq.inference.model_folder import open_model_folder
    from nq.pipeline.stages.mine import mine

    folder = open_model_folder(
        options.model_dir, options.gin_file, options.gin_param, options.allow_imports
    )
    mine(folder, cli.source(options, "input"), options.output_dir, device)


if __name__ == "__main__":
    COMMAND.run(main)
