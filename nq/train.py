"""Trains a model on records. Run it again to resume from the last checkpoint.

python -m nq.train --records_dir=runs/records --model_dir=runs/model --dev=nq-dev-all.jsonl.gz
"""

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

main = COMMAND.calling("train")

if __name__ == "__main__":
    COMMAND.run(main)
