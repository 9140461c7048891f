"""Writes one HTML file that shows a model's scores, and each question that it gets wrong.

python -m nq.report --gold=nq-dev-all.jsonl.gz --evidence=runs/model/dev/evidence.jsonl \\
    --output=report.html
"""

import os
from collections.abc import Sequence

from nq import cli
from nq.system.errors import NqError

COMMAND = cli.Command(__doc__)
COMMAND.paths("gold", "Labelled pages.", required=True)
COMMAND.path("evidence", "The evidence.jsonl of a prediction on them.", required=True)
COMMAND.path("compare_to", "A second run's evidence, to set beside the first.")
COMMAND.path("output", "The HTML file to write.", required=True)
COMMAND.reading_flags(with_workers=False)


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.reporting.contents import _contents
    from nq.reporting.page import report_page
    from nq.system import console, files

    gold, paths = cli.source(options, "gold"), [options.evidence, options.compare_to]
    paths = list(filter(None, paths))
    if os.path.realpath(options.output) in map(os.path.realpath, (*gold.paths, *paths)):
        raise NqError(f"{options.output}: is one of the inputs; choose another --output")
    files.write_bytes(options.output, report_page(_contents(gold, paths, with_passages=False)))
    console.say(f"Wrote {options.output}")


if __name__ == "__main__":
    COMMAND.run(main)
