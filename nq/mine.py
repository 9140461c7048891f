"""Scores every candidate of the training pages, so that hard negatives can be drawn.

python -m nq.mine --model_dir=runs/uniform --input=simplified-nq-train.jsonl --output_dir=runs/mined
"""

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.paths("input", "The training pages.", required=True)
COMMAND.path("output_dir", "Where the scores go.", required=True)
COMMAND.path("model_dir", "The model that scores them.", required=True)
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.reading_flags()
COMMAND.imports_flag()

main = COMMAND.calling("mine")

if __name__ == "__main__":
    COMMAND.run(main)
