"""People's own questions as their files give them: SQuAD's and MRQA's nested records, or rows."""

import ast
import collections
import contextlib
import dataclasses
import hashlib
import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from nq.data.example import OwnId
from nq.data.retrieval.page_files import Passage, passage_of
from nq.system import files
from nq.system.errors import NqError, printable

COLUMNS = ("id", "question", "document", "context", "answer", "page")  # of a table of questions
# A row's first of each is read. Hugging Face flattens its columns to the names with a dot.
ANSWER_COLUMNS = ("answer", "answers", "answer_text", "answers.text")
START_COLUMNS = ("answer_start", "answer start", "answers.answer_start")
LEVELS = ("data", "paragraphs", "qas")  # of SQuAD's nesting
NO_ANSWER = "has no `answer`, so it cannot be trained on or scored; a column needs that very name"
NO_PAGE = "has neither a document nor a context"
PASSAGE_FIELDS = ("ctxs", "contexts")  # DPR's and FiD's name, and Pyserini's

_YES_NO: dict[str, Literal["YES", "NO"]] = {"yes": "YES", "no": "NO"}
_TRUTH_VALUES = {"true": "yes", "false": "no"}
# "What is the default of verbose?" can have the word true as its answer.
_ASKS_FOR_A_VALUE = re.compile(r"^(\w+ )?(what|which)\b|\bwhat\W*$", re.IGNORECASE)
# Answers that were saved as one text. "[1]" and "[sic]" are none.
_SAVED_ANSWERS = re.compile(r"""\[\s*(['"]|np\.str)|\[?\s*\{.*['"]text['"]\s*:""", re.DOTALL)
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# What NumPy prints otherwise than Python: no comma between two texts, and the types.
_NUMPY = re.compile(rf"""({_STRING})(\s+(?=['"]))?|\barray|\bnp\.\w+|,\s*dtype=[^)]*""")

_Id = str | int | float | None


class GivenAnswer(NamedTuple):
    text: str
    start: int | None = None  # in the context's characters
    # MRQA lists the answers to score apart from their places.
    is_scored: bool = True
    is_sought: bool = True

    @property
    def yes_no(self) -> Literal["YES", "NO"] | None:
        """With an offset, "no" is a word of the context."""
        return _YES_NO.get(self.text.lower().strip(" .!")) if self.start is None else None


@dataclasses.dataclass(frozen=True)
class SavedFile:
    name: str  # as the question gives it
    path: str


@dataclasses.dataclass(frozen=True)
class PlainText:
    text: str


@dataclasses.dataclass(frozen=True)
class Context:
    """A text that answers may point into, so it is kept character for character."""

    text: str
    title: str = ""
    has_markers: bool = False  # MRQA's, such as [PAR]


@dataclasses.dataclass(frozen=True)
class Searched:
    """The passages that nq retrieves for a question."""

    patterns: tuple[str, ...]  # of the collection
    question: str
    skips_bad_pages: bool


@dataclasses.dataclass(frozen=True)
class Retrieved:
    """The passages that another retriever found, best first."""

    passages: tuple[Passage, ...]


GivenPage = SavedFile | PlainText | Context | Searched | Retrieved


@dataclasses.dataclass(frozen=True)
class OwnQuestion:
    path: str
    line: int
    id: OwnId
    text: str
    page: GivenPage | None  # None serves only to score answers as text.
    answers: tuple[GivenAnswer, ...] | None  # None if the file does not say; () if there is none
    was_misread: bool = False  # Earlier releases took its list for a text, or ignored its offsets.
    answer_pages: tuple[str, ...] = ()  # those of its collection that answer it, if they are named
    has_blank_page: bool = False  # Its file has a column for one.

    @property
    def is_open(self) -> bool:
        """Whether it is asked of a collection."""
        return isinstance(self.page, Searched | Retrieved)

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def source(self) -> str:
        if isinstance(self.page, SavedFile):
            return self.page.name
        if self.is_open:
            return " and ".join(self.answer_pages) or "its passages"
        return (isinstance(self.page, Context) and self.page.title) or self.path


class QuestionRows:
    """A file's rows. Those with one id are one question, wherever they stand."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._questions: dict[int, OwnQuestion] = {}
        self._texts: dict[str, str] = {}  # Many questions repeat one context.
        self._has_saved_lists = False
        self._times_alone = collections.Counter[int]()

    def questions(self) -> Collection[OwnQuestion]:
        """Among lists, "[]" is an empty one. Elsewhere it is an answer, as about a program."""
        for key, question in self._questions.items():
            if self._has_saved_lists and question.answers == (GivenAnswer("[]"),):
                self._questions[key] = dataclasses.replace(question, answers=(), was_misread=True)
        return self._questions.values()

    def add(self, record: dict[str, Any], path: str, line: int) -> None:
        row = by_column(record)
        text = " ".join(field_text(row.get("question"), "question").split())
        given = [row[name] for name in ("answers", "answer") if name in row]
        given = given or [row[name] for name in ANSWER_COLUMNS if name in row][:1]
        as_given = sum(map(_read_answers, given), ()) if given else None
        page = self._page(row, as_given)
        answers = as_given and self._in_full(row, given, as_given)
        was_misread = answers != as_given
        about = page.name if isinstance(page, SavedFile) else getattr(page, "text", "")
        key = own_id(given_id(row), text, about)
        named = _answer_pages(row.get("page"))
        earlier = self._questions.get(key)
        if answers and not _ASKS_FOR_A_VALUE.search(earlier.text if earlier else text):
            answers = tuple(map(_as_yes_or_no, answers))
        if earlier:
            # Merged cells leave a further answer's row blank but for its id.
            if text not in ("", earlier.text) or page not in (None, earlier.page):
                raise NqError(
                    f"the id {key.text} has another question or document at {earlier.where}"
                )
            named = tuple(dict.fromkeys(earlier.answer_pages + named))
            earlier = dataclasses.replace(earlier, answer_pages=named)
            self._questions[key] = _with_answers(earlier, answers, was_misread)
        elif not text and (page or "question" in row or not given_id(row)):
            raise NqError("has no question")
        else:
            is_blank = not page and bool({"document", "context"} & row.keys())
            question = OwnQuestion(
                path, line, key, text, page, answers, was_misread, named, is_blank
            )
            self._questions[key] = question

    def alone(self, record: dict[str, Any], path: str, line: int) -> OwnQuestion:
        """For a row with retrieved passages, which are too many to keep. A repeat counts again."""
        (own := QuestionRows(self._folder)).add(record, path, line)
        (question,) = own.questions()
        self._times_alone[question.id] += 1
        if (times := self._times_alone[question.id]) == 1 or given_id(by_column(record)):
            return question
        return dataclasses.replace(question, id=OwnId(f"{question.id.text}-{times}"))

    def _in_full(
        self, row: dict[str, Any], given: list[Any], as_given: tuple[GivenAnswer, ...]
    ) -> tuple[GivenAnswer, ...]:
        """With the lists that were saved as text, and the offsets that choose between places."""
        if any(answer.start is not None for answer in as_given):
            return as_given
        context = _context(row)
        values = [_parsed(value, context) for value in given]
        self._has_saved_lists |= values != given
        answers = sum((_read_answers(value, "start") for value in values), ())
        column = next((row[name] for name in START_COLUMNS if name in row), "")
        starts = re.findall(r"(?<![\w./-])\d+", str(column))  # 34, 34.0 or [34 40]; not #DIV/0!
        if len(starts) == len(answers):
            pairs = zip(answers, starts, strict=True)
            answers = tuple(answer._replace(start=int(start)) for answer, start in pairs)
        return tuple(_with_needed_start(answer, context) for answer in answers)

    def _page(
        self, row: dict[str, Any], answers: tuple[GivenAnswer, ...] | None
    ) -> GivenPage | None:
        name = field_text(row.get("document"), "document").strip()
        text = _context(row)
        has_offsets = any(answer.start is not None for answer in answers or ())
        if name and text.strip():
            raise NqError("has both a document and a context", "give one of them")
        if name and has_offsets:
            raise NqError("has an answer_start, which needs a context and not a document")
        if name:
            return self._file(name)
        if not text.strip():
            return _retrieved(row)
        # By the file's form and not by its labels, so that a page is the same without them.
        if has_offsets or {"answers", "title", "qid"} & row.keys():
            title = field_text(row.get("title"), "title")
            return Context(self._texts.setdefault(text, text), title, has_markers="qid" in row)
        text = "\n".join(text.strip().splitlines())
        return PlainText(self._texts.setdefault(text, text))

    def _file(self, name: str) -> SavedFile:
        if re.match("(https?|ftp)://", name, re.IGNORECASE):
            raise NqError(
                f"its document {name} is a web address", "save the page, and give its path"
            )
        if "://" not in name:
            name = posixpath.normpath(name.replace("\\", "/"))  # as Windows spells a path
        path = name if files.is_remote(name) else os.path.join(self._folder, name)
        return SavedFile(name, path)


def given_id(row: Mapping[str, Any]) -> str:
    return field_text(row.get("qid") if row.get("id") is None else row["id"], "id").strip()


def _answer_pages(value: Any) -> tuple[str, ...]:
    """Beside a `document` that is one file, the column may hold anything."""
    given = (item for item in (value if isinstance(value, list) else [value]))
    names = (
        field_text(item, "page").strip() for item in given if not isinstance(item, list | dict)
    )
    return tuple(name.replace("\\", "/").removeprefix("./") for name in names if name)


def _retrieved(row: dict[str, Any]) -> Retrieved | None:
    for name in PASSAGE_FIELDS:
        if isinstance(listed := row.get(name), list):
            items = ({"text": item} if isinstance(item, str) else item for item in listed)
            return Retrieved(tuple(map(passage_of, items)))
    return None


def _context(row: dict[str, Any]) -> str:
    name = "context" if {"document", "context"} & row.keys() else "text"  # as in Label Studio
    return field_text(row.get(name), name)


def _parsed(value: Any, context: str) -> Any:
    """The list or object that JSON, Python or NumPy printed, unless the context itself holds it."""
    if (
        isinstance(value, str)
        and _SAVED_ANSWERS.match(text := value.strip())
        and text not in context
    ):
        as_python = _NUMPY.sub(lambda match: f"{match[1]}," if match[2] else match[1] or "", text)
        for parse, source in ((json.loads, text), (ast.literal_eval, as_python)):
            with contextlib.suppress(
                ValueError, TypeError, SyntaxError, RecursionError, MemoryError
            ):
                return parse(source)
    return value


def _with_needed_start(answer: GivenAnswer, context: str) -> GivenAnswer:
    """An answer with one place is found by its text, so its stored work stays valid."""
    unplaced = answer._replace(start=None)
    if unplaced.yes_no and answer.start is not None:
        return answer if context.startswith(answer.text, answer.start) else unplaced
    return answer if context.lower().count(answer.text.lower()) > 1 else unplaced


def _as_yes_or_no(answer: GivenAnswer) -> GivenAnswer:
    """Spreadsheets and pandas save a column of yes and no as TRUE and FALSE."""
    word = _TRUTH_VALUES.get(answer.text.lower())
    return answer._replace(text=word) if word and answer.start is None else answer


def _with_answers(
    earlier: OwnQuestion, answers: tuple[GivenAnswer, ...] | None, was_misread: bool
) -> OwnQuestion:
    if bool(answers) != bool(earlier.answers):
        raise NqError(
            f"the id {earlier.id.text} has both an answer and a blank, which says that there is"
            f" none; see {earlier.where}"
        )
    if not (answers and earlier.answers):
        return earlier
    added = (answer for answer in answers if answer not in earlier.answers)
    return dataclasses.replace(
        earlier, answers=(*earlier.answers, *added), was_misread=was_misread or earlier.was_misread
    )


class _DetectedAnswer(msgspec.Struct):
    char_spans: list[tuple[int, int]]  # both ends included
    text: str = ""


class _QuestionRecord(msgspec.Struct):
    question: str
    id: _Id = None
    qid: _Id = None
    answers: Any = None
    is_impossible: bool | None = None
    detected_answers: list[_DetectedAnswer] | None = None


class _ParagraphRecord(msgspec.Struct):
    context: str
    qas: list[Any]


def nested_questions(record: Any, path: str, line: int) -> Iterator[OwnQuestion | dict | NqError]:
    """Each question, or what is wrong with it. A flat row, which `data` may hold, is passed on."""
    try:
        for number, (title, item) in enumerate(_leaves(record, "", LEVELS), 1):
            if "qas" in item:
                yield from _paragraph_questions(item, number, title, path, line)
            else:
                yield item
    except msgspec.ValidationError as error:
        raise NqError(f"not a complete SQuAD file: {error}") from None


def _paragraph_questions(
    item: dict, number: int, title: str, path: str, line: int
) -> Iterator[OwnQuestion | NqError]:
    try:
        paragraph = msgspec.convert(item, _ParagraphRecord)
    except msgspec.ValidationError as error:
        yield NqError(f"paragraph {number}: {error}")
        return
    for entry in paragraph.qas:
        try:
            yield _nested_question(entry, paragraph.context, title, path, line)
        except (NqError, msgspec.ValidationError) as error:
            name = isinstance(entry, dict) and (entry.get("id") or entry.get("qid"))
            yield NqError(f"question {name}: {error}" if name else f"paragraph {number}: {error}")


def _leaves(record: Any, title: str, levels: tuple[str, ...]) -> Iterator[tuple[str, dict]]:
    item = msgspec.convert(record, dict)
    title = title if item.get("title") is None else str(item["title"])
    for depth, level in enumerate(levels[:-1], 1):
        if level in item:
            for part in msgspec.convert(item[level], list):
                yield from _leaves(part, title, levels[depth:])
            return
    yield title, item


def _nested_question(entry: Any, context: str, title: str, path: str, line: int) -> OwnQuestion:
    record = msgspec.convert(entry, _QuestionRecord, strict=False)
    answers = None if record.answers is None else _read_answers(record.answers)
    if answers is None and record.is_impossible:
        answers = ()
    if record.detected_answers:
        answers = _with_detected(answers or (), record.detected_answers, context)
    page = Context(context, title, has_markers=record.qid is not None and record.id is None)
    name = own_id(record.qid if record.id is None else record.id, record.question, context)
    return OwnQuestion(path, line, name, record.question, page, answers)


def _with_detected(
    listed: tuple[GivenAnswer, ...], detected: list[_DetectedAnswer], context: str
) -> tuple[GivenAnswer, ...]:
    """MRQA's spans are trained on, and its listed answers are scored."""
    placed = [
        GivenAnswer(answer.text or context[start : end + 1], start, is_scored=not listed)
        for answer in detected
        for start, end in answer.char_spans
    ]
    return (*placed, *(answer._replace(is_sought=not placed) for answer in listed))


def by_column(row: Mapping[Any, Any]) -> dict[str, Any]:
    """A column's name counts without its case and the spaces around it."""
    return {str(name).strip().lower(): value for name, value in row.items()}


def field_text(value: Any, name: str) -> str:
    """The JSON value of the field `name`, as a person would have typed it."""
    if isinstance(value, list | dict):
        raise NqError(f"`{name}` is a list or an object, where text is expected")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # A data frame makes floats of a column with a gap.
    return "" if value is None else str(value)


def own_id(value: Any, question: str, page: str) -> OwnId:
    """A missing id is made from the content, so that a row's place in its file does not count."""
    if not (text := field_text(value, "id")).strip():
        content = " ".join(unicodedata.normalize("NFC", f"{question}\0{page}").split())
        return OwnId("q" + hashlib.sha256(content.encode()).hexdigest()[:12])
    if printable(text) != text or "\n" in text:
        raise NqError(f"the id {text!r} holds a control character")
    return OwnId(text)


def _read_answers(value: Any, start_name: str = "answer_start") -> tuple[GivenAnswer, ...]:
    """A text, SQuAD's {text, answer_start}, a list of either, or Hugging Face's parallel lists."""
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        starts = value.get("answer_start") or [None] * len(value["text"])
        if not isinstance(starts, list) or len(starts) != len(value["text"]):
            raise NqError("`text` and `answer_start` are not lists of one length")
        pairs = zip(value["text"], starts, strict=True)
        value = [{"text": text, "answer_start": start} for text, start in pairs]
    given = (_answer(item, start_name) for item in (value if isinstance(value, list) else [value]))
    return tuple(answer for answer in given if answer.text.strip())


def _answer(value: Any, start_name: str) -> GivenAnswer:
    if not isinstance(value, dict):
        return GivenAnswer(field_text(value, "answer").strip())
    if (category := value.get("answer_category")) in ("YES", "NO"):  # Haystack's annotation tool
        return GivenAnswer(category.lower())
    if "text" not in value:
        raise NqError("an answer has no `text`")
    start = field_text(value.get("answer_start", value.get(start_name)), "answer_start")
    is_unknown = start in ("", "-1")
    try:
        return GivenAnswer(field_text(value["text"], "text"), None if is_unknown else int(start))
    except ValueError:
        raise NqError(f"the answer_start {start!r} is not a whole number") from None
