"""Answers questions about saved web pages, Markdown files and plain texts.

python -m nq.ask --page=Moon.html --question='how far away is the moon'
python -m nq.ask --page=handbook/ --questions=questions.txt --top_k=3 --json

It downloads 1.4 GB the first time. With --gin_file=recipes/zero_shot_small.gin, that is 0.4 GB.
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
COMMAND.path("questions", "A file of them: one to a line, or a CSV or JSON Lines with `question`.")
COMMAND.paths("page", "HTML or MHTML, from any site; Markdown; or plain text.", required=True)
COMMAND.path("model_dir", "A model folder, or an ensemble's; by default, recipes/zero_shot_v2.gin.")
COMMAND.flag(flags.DEFINE_integer, "top_k", 1, "Give this many answers, at most.", lower_bound=1)
COMMAND.flag(flags.DEFINE_bool, "json", False, "Print one JSON object a question, each on a line.")
COMMAND.flag(flags.DEFINE_bool, "show_page", False, "First print each page as it was read.")
COMMAND.flag(flags.DEFINE_bool, "skip_bad_records", False, "List each bad page, and continue.")
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.imports_flag()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    is_asked = options.question or options.questions
    if not (is_asked or options.show_page):
        raise NqError("give --question, or --show_page to see what is read (see --help)")
    from nq.data._question_lists import read_questions
    from nq.pipeline._asking.pages import Shelf

    # Before any file, since one in a bucket is read with TensorFlow.
    with contextlib.redirect_stdout(sys.stderr):
        device = cli.device(options) if is_asked else None
    questions = [*(options.question or ())]
    questions += read_questions(options.questions) if options.questions else ()
    pages = Shelf(options.skip_bad_records).pages(options.page)
    for source, document in pages if options.show_page else ():
        if options.json:
            print(json.dumps({"page": str(document), "source": source}))
        else:
            print(printable(f"== {source} ==\n" * (len(pages) > 1) + f"{document}\n"))
    if not questions:
        return
    from nq.pipeline.answerer import Answerer

    with contextlib.redirect_stdout(sys.stderr):  # Only the answers are results.
        answerer = Answerer(
            options.model_dir, options.gin_file, options.gin_param, options.allow_imports, device
        )
    for number, reply in enumerate(answerer._replies(questions, pages, options.top_k)):
        text = json.dumps(dataclasses.asdict(reply)) if options.json else str(reply)
        print("\n" * bool(number and not options.json) + text, flush=True)


if __name__ == "__main__":
    COMMAND.run(main)
