"""Scores a submission.csv, a predictions.json or answers as text against gold labels.

python -m nq.evaluate --gold=nq-dev-all.jsonl.gz --predictions=runs/dev/predictions.json
python -m nq.evaluate --gold=questions.csv --predictions=runs/own/answers.csv
"""

import json
from collections.abc import Sequence

from absl import flags

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.paths("gold", "Labelled records, with or without their pages.", required=True)
COMMAND.path(
    "predictions", "A Kaggle CSV, nq_eval's JSON, answers.csv, or SQuAD's JSON.", required=True
)
COMMAND.path("compare_to", "A second file of predictions, for a paired comparison.")
COMMAND.flag(flags.DEFINE_bool, "json", False, "Print one flat JSON object in place of tables.")
COMMAND.reading_flags(with_workers=False)


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq import api

    scores = api.evaluate(**cli.api_keywords(options, "json"))
    print(json.dumps(scores, indent=1) if options.json else scores)


if __name__ == "__main__":
    COMMAND.run(main)
