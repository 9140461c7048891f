"""Names whatever Kaggle would reject in a submission, or score as wrong for its form alone.

python -m nq.check_submission --submission=submission.csv --input=simplified-nq-test.jsonl
"""

from collections.abc import Sequence

from nq import cli
from nq.system.errors import NqError

COMMAND = cli.Command(__doc__)
COMMAND.path("submission", "The CSV.", required=True)
COMMAND.paths("input", "The test pages.", required=True)
COMMAND.skipping_flag()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.answers.scoring.submission import check_submission, summarise
    from nq.system import console

    problems = check_submission(options.submission, cli.source(options, "input"))
    for line in summarise(problems):
        console.say(line)
    if problems:
        raise NqError.at(options.submission, f"has {len(problems):,} problem(s)")
    console.say(f"{options.submission} passes the submission check")


if __name__ == "__main__":
    COMMAND.run(main)
