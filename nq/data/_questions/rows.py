"""Flat records, one a question: a spreadsheet's rows, and Hugging Face's form of SQuAD."""

import dataclasses
import os
import posixpath
import re
from collections.abc import Collection
from typing import Any

from nq.data._questions import fields
from nq.data._questions.question import Context, GivenAnswer, OwnQuestion, PlainText, SavedFile
from nq.system import files
from nq.system.errors import NqError

COLUMNS = ("id", "question", "document", "context", "answer")
# "What is the default of verbose?" can have the word true as its answer.
_ASKS_FOR_A_VALUE = re.compile(r"^(\w+ )?(what|which)\b|\bwhat\W*$", re.IGNORECASE)
_TRUTH_VALUES = {"true": "yes", "false": "no"}


class Rows:
    """A file's rows. Those with one id are one question, wherever they stand."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._questions: dict[int, OwnQuestion] = {}
        self._texts: dict[str, str] = {}  # Many questions repeat one context.

    def questions(self) -> Collection[OwnQuestion]:
        return self._questions.values()

    def add(self, record: dict[str, Any], path: str, line: int) -> None:
        row = {name.strip().lower(): value for name, value in record.items()}
        text = " ".join(fields.as_text(row.get("question"), "question").split())
        given = [name for name in ("answers", "answer") if name in row]
        answers = sum((fields.answers(row[name]) for name in given), ()) if given else None
        page = self._page(row, answers)
        name = row.get("qid") if row.get("id") is None else row["id"]
        about = page.name if isinstance(page, SavedFile) else page.text if page else ""
        key = fields.own_id(name.strip() if isinstance(name, str) else name, text, about)
        earlier = self._questions.get(key)
        if answers and not _ASKS_FOR_A_VALUE.search(earlier.text if earlier else text):
            answers = tuple(map(_as_yes_or_no, answers))
        if earlier:
            # Merged cells leave a further answer's row blank but for its id.
            if text not in ("", earlier.text) or page not in (None, earlier.page):
                raise NqError(
                    f"the id {key.text} has another question or document at {earlier.where}"
                )
            self._questions[key] = _with_answers(earlier, answers)
        elif not text:
            raise NqError("has no question")
        elif not page:
            raise NqError("has neither a document nor a context")
        else:
            self._questions[key] = OwnQuestion(path, line, key, text, page, answers)

    def _page(
        self, row: dict[str, Any], answers: tuple[GivenAnswer, ...] | None
    ) -> SavedFile | PlainText | Context | None:
        name = fields.as_text(row.get("document"), "document").strip()
        text = fields.as_text(row.get("context"), "context")
        has_offsets = any(answer.start is not None for answer in answers or ())
        if name and text.strip():
            raise NqError("has both a document and a context; give one of them")
        if name and has_offsets:
            raise NqError("has an answer_start, which needs a context and not a document")
        if name:
            return self._file(name)
        if not text.strip():
            return None
        # By the file's form and not by its labels, so that a page is the same without them.
        if has_offsets or {"answers", "title", "qid"} & row.keys():
            title = fields.as_text(row.get("title"), "title")
            return Context(self._texts.setdefault(text, text), title, has_markers="qid" in row)
        text = "\n".join(text.strip().splitlines())
        return PlainText(self._texts.setdefault(text, text))

    def _file(self, name: str) -> SavedFile:
        if re.match("(https?|ftp)://", name, re.IGNORECASE):
            raise NqError(f"its document {name} is a web address; save the page, and give its path")
        if "://" not in name:
            name = posixpath.normpath(name.replace("\\", "/"))  # as Windows spells a path
        path = name if files.is_remote(name) else os.path.join(self._folder, name)
        return SavedFile(name, path)


def _as_yes_or_no(answer: GivenAnswer) -> GivenAnswer:
    """Spreadsheets and pandas save a column of yes and no as TRUE and FALSE."""
    word = _TRUTH_VALUES.get(answer.text.lower())
    return answer._replace(text=word) if word and answer.start is None else answer


def _with_answers(earlier: OwnQuestion, answers: tuple[GivenAnswer, ...] | None) -> OwnQuestion:
    if bool(answers) != bool(earlier.answers):
        raise NqError(
            f"the id {earlier.id.text} has both an answer and a blank, which says that there is"
            f" none; see {earlier.where}"
        )
    if not (answers and earlier.answers):
        return earlier
    added = (answer for answer in answers if answer not in earlier.answers)
    return dataclasses.replace(earlier, answers=(*earlier.answers, *added))
