"""Answers questions about a saved web page or a plain text.

python -m nq.ask --page=Moon.html --question='how far away is the moon'
"""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Sequence

from absl import flags

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.flag(flags.DEFINE_multi_string, "question", None, "What to ask.", required=True)
COMMAND.path("page", "An HTML file, from Wikipedia or anywhere, or plain text.", required=True)
COMMAND.path("model_dir", "A model folder, single or ensemble; by default, recipes/zero_shot.gin.")
COMMAND.flag(flags.DEFINE_bool, "json", False, "Print one JSON object a question, each on a line.")
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.imports_flag()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.data.documents.saved_page import read_page
    from nq.pipeline.answerer import Answerer

    with contextlib.redirect_stdout(sys.stderr):  # Only the answers are results.
        device = cli.device(options)
        document = read_page(options.page)
        answerer = Answerer(
            options.model_dir, options.gin_file, options.gin_param, options.allow_imports, device
        )
    replies = answerer.ask_all(options.question, document)
    if options.json:
        print(*(json.dumps(dataclasses.asdict(reply)) for reply in replies), sep="\n")
    else:
        print(*replies, sep="\n\n")


if __name__ == "__main__":
    COMMAND.run(main)
