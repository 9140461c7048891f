"""Answers questions about saved web pages, PDF, Word and Excel files, and texts.

python -m nq.ask --page=Moon.html --question='how far away is the moon'
python -m nq.ask --page=handbook/ --questions=questions.txt --top_k=3 --json

It downloads 1.4 GB the first time. With --gin_file=recipes/zero_shot_small.gin, that is 0.4 GB.
"""

import contextlib
import dataclasses
import itertools
import json
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

from nq import cli
from nq.system.errors import NqError, printable

COMMAND = cli.Command(__doc__)
COMMAND.flag(flags.DEFINE_multi_string, "question", None, "What to ask.")
COMMAND.path(
    "questions", "A file of them: one to a line, or a spreadsheet or JSON with `question`."
)
COMMAND.paths(
    "page", "HTML, PDF, DOCX, XLSX, Markdown, text, or DPR's or BEIR's passages.", required=True
)
COMMAND.path("model_dir", "A model folder, or an ensemble's; by default, recipes/zero_shot_v2.gin.")
COMMAND.flag(flags.DEFINE_integer, "top_k", 1, "Give this many answers, at most.", lower_bound=1)
COMMAND.flag(flags.DEFINE_bool, "json", False, "Print one JSON object a question, each on a line.")
COMMAND.flag(flags.DEFINE_bool, "show_page", False, "First print each page as it was read.")
COMMAND.flag(flags.DEFINE_bool, "skip_bad_records", False, "List each bad page, and continue.")
COMMAND.checkpoint_flag()
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.imports_flag()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    is_asked = options.question or options.questions
    if not (is_asked or options.show_page):
        raise NqError("give --question, or --show_page to see what is read (see --help)")
    from nq.asking.pages import AskedPages, as_sources
    from nq.data.readers.question_lists import read_questions

    output, numbers = sys.stdout, itertools.count()

    def show(reply: Any) -> None:
        text = json.dumps(dataclasses.asdict(reply)) if options.json else str(reply)
        if next(numbers) and not options.json:
            print(file=output)
        print(text, file=output, flush=True)

    with contextlib.redirect_stdout(sys.stderr):  # Only pages and answers are results.
        if is_asked:  # before any file, since one in a bucket is read with TensorFlow
            cli.device(options)
        questions = [*(options.question or ())]
        questions += read_questions(options.questions) if options.questions else ()
        pages = AskedPages(as_sources(options.page), options.skip_bad_records).refresh()
        if options.show_page:
            for source, document, _ in pages:
                title = "" if pages.only else f"== {source} ==\n"
                if options.json:
                    print(json.dumps({"page": str(document), "source": source}), file=output)
                else:
                    print(printable(f"{title}{document}\n"), file=output)
        if questions:
            from nq import api

            own = ("question", "questions", "page", "json", "show_page")
            api.ask_all(questions, pages, on_reply=show, **cli.api_keywords(options, *own))


if __name__ == "__main__":
    COMMAND.run(main)
