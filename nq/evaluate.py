"""Scores a submission.csv or a predictions.json against gold labels.

python -m nq.evaluate --gold=nq-dev-all.jsonl.gz --predictions=runs/dev/predictions.json
"""

import json
from collections.abc import Sequence

from absl import flags

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.paths("gold", "Labelled records, with or without their pages.", required=True)
COMMAND.path("predictions", "A Kaggle CSV, or nq_eval's JSON.", required=True)
COMMAND.path("compare_to", "A second file of predictions, for a paired comparison.")
COMMAND.flag(flags.DEFINE_bool, "json", False, "Print one flat JSON object in place of tables.")
COMMAND.reading_flags(with_workers=False)


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.answers.scoring.evaluation import evaluate, tables
    from nq.answers.scoring.gold import read_gold
    from nq.answers.scoring.predictions import read_predictions

    predictions = read_predictions(options.predictions)
    other = read_predictions(options.compare_to) if options.compare_to else None
    figures = evaluate(read_gold(cli.source(options, "gold")), predictions, other)
    print(json.dumps(figures, indent=1) if options.json else tables(figures))


if __name__ == "__main__":
    COMMAND.run(main)
