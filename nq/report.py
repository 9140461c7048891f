"""Writes one HTML file that shows a model's scores, and each question that it gets wrong.

python -m nq.report --gold=nq-dev-all.jsonl.gz --evidence=runs/model/dev/evidence.jsonl \\
    --output=report.html
"""

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.paths("gold", "Labelled pages.", required=True)
COMMAND.path("evidence", "The evidence.jsonl of a prediction on them.", required=True)
COMMAND.path("compare_to", "A second run's evidence, to set beside the first.")
COMMAND.path("output", "The HTML file to write.", required=True)
COMMAND.reading_flags(with_workers=False)

main = COMMAND.calling("report")

if __name__ == "__main__":
    COMMAND.run(main)
