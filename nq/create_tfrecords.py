"""Turns pages into shuffled TFRecord shards and a manifest.

python -m nq.create_tfrecords --input=simplified-nq-train.jsonl --output_dir=runs/records
"""

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.paths("input", "Labelled pages.", required=True)
COMMAND.path("output_dir", "Where the records go.", required=True)
COMMAND.path("stage", "Which of the recipe's training stages; by default, the first on NQ.")
COMMAND.path("mined_dir", "Scores from nq.mine, for a stage that draws hard negatives.")
COMMAND.path("model_dir", "A training whose records were lost. They are made as it had them.")
COMMAND.path("init_from", "The model folder that nq.train will start from, for its vocabulary.")
COMMAND.holdout_flag()
COMMAND.gin_flags()
COMMAND.reading_flags()
COMMAND.imports_flag()

main = COMMAND.calling("create_tfrecords")

if __name__ == "__main__":
    COMMAND.run(main)
