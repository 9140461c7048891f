"""Answers questions about a saved web page, a Markdown file or a plain text.

python -m nq.ask --page=Moon.html --question='how far away is the moon'
"""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Sequence

from absl import flags

from nq import cli
from nq.system.errors import NqError, printable

COMMAND = cli.Command(__doc__)
COMMAND.flag(flags.DEFINE_multi_string, "question", None, "What to ask.")
COMMAND.path("page", "HTML or MHTML, from any site; Markdown; or plain text.", required=True)
COMMAND.path("model_dir", "A model folder, single or ensemble; by default, recipes/zero_shot.gin.")
COMMAND.flag(flags.DEFINE_bool, "json", False, "Print one JSON object a question, each on a line.")
COMMAND.flag(flags.DEFINE_bool, "show_page", False, "First print the page as it was read.")
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.imports_flag()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    if not (options.question or options.show_page):
        raise NqError("give --question, or --show_page to see what is read (see --help)")
    from nq.data.documents.saved_page import read_page

    # Before the page, since one in a bucket is read with TensorFlow.
    with contextlib.redirect_stdout(sys.stderr):
        device = cli.device(options) if options.question else None
    document = read_page(options.page)
    if options.show_page:
        print(json.dumps({"page": str(document)}) if options.json else printable(f"{document}\n"))
    if not options.question:
        return
    from nq.pipeline.answerer import Answerer

    with contextlib.redirect_stdout(sys.stderr):  # Only the answers are results.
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
