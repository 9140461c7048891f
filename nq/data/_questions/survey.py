"""What the fingerprint of some files must add to their bytes, if they hold people's questions."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from nq.data._questions import offsets
from nq.data._questions.pages import Pages, was_read_otherwise
from nq.data._questions.question import Context, OwnQuestion, PlainText, SavedFile
from nq.system.errors import MachineError, NqError


class Survey(NamedTuple):
    questions: str | None = None  # a hash of the questions and their documents, if any is flat
    is_all_flat: bool = False  # Then the bytes do not count, however a spreadsheet saved them.
    has_wrong_offsets: bool = False  # nq 0.1.0 trained on the words that they pointed at.
    has_other_positions: bool = False  # than nq 0.1.0 gave the words of a SQuAD file

    @property
    def suffix(self) -> str:
        """Empty for NQ's files and for sound SQuAD files, whose stored work so stays valid."""
        offsets = ", offsets checked" * self.has_wrong_offsets
        return offsets + f", {self.questions}" * bool(self.questions)


def survey(questions: Iterable[OwnQuestion], are_all: bool) -> Survey:
    """`are_all` says that the files hold nothing else. Reading them reports what is wrong."""
    digest, pages, last = hashlib.sha256(), Pages(), None
    forms, has_wrong_offsets, has_other_positions = set(), False, False
    try:
        for question in questions:
            page = question.page
            forms.add(isinstance(page, Context))
            if isinstance(page, Context):
                has_wrong_offsets = has_wrong_offsets or _has_wrong_offset(question, page)
                has_other_positions = has_other_positions or (
                    page != last and was_read_otherwise(page)
                )
                last = page
                continue
            answers = question.answers and [answer.text for answer in question.answers]
            content = [question.id.text, question.text, answers, _content(page, pages)]
            digest.update(msgspec.json.encode(content))
    except MachineError:
        raise
    except NqError:
        are_all = False
    flat = digest.hexdigest()[:16] if False in forms else None
    return Survey(flat, are_all and forms == {False}, has_wrong_offsets, has_other_positions)


def _content(page: SavedFile | PlainText, pages: Pages) -> list[str]:
    if isinstance(page, PlainText):
        return [page.text]
    try:
        return [page.name, pages.fingerprint(page)]
    except MachineError:
        raise
    except NqError:
        return [page.name, "missing"]


def _has_wrong_offset(question: OwnQuestion, context: Context) -> bool:
    placed = (answer for answer in question.answers or () if answer.start is not None)
    try:
        return any(offsets.true_start(context.text, one) != one.start for one in placed)
    except NqError:
        return True
