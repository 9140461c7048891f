"""Reads gold labels and predictions: a Kaggle CSV, nq_eval's JSON, or answers as text."""

import csv
import dataclasses
import io
import math
import re
import sys
from collections.abc import Collection, Mapping

import msgspec

from nq.answers import output_files
from nq.answers.evidence import Cut
from nq.answers.metrics import (
    LOST,
    AnswerOutcomes,
    AnswerSpan,
    Gold,
    Label,
    LikeliestFirst,
    Prediction,
    judge,
)
from nq.answers.output_files import FORMAT_VERSION, OutputFile
from nq.answers.outputs import CSV_HEADER
from nq.answers.scoring.text_files import read_text_answers
from nq.data.documents import opening
from nq.data.example import OwnId, own_text, shown_id
from nq.data.readers import containers, formats, spreadsheets
from nq.data.readers.reading import Source, raw_records
from nq.system import console
from nq.system.errors import NqError, located

_LARGEST = sys.float_info.max  # A score can become a threshold, and JSON has no infinity.


class SpanAsTime(NqError):
    """A spreadsheet took a span such as 12:34 for a time of day."""


class NoGold(NqError):
    """No question of a source has labels by position."""


class GoldLabels(dict[int, tuple[Label, ...]]):
    def __init__(self) -> None:
        self.absent: set[int] = set()  # questions whose answers are not in their pages


def read_gold(source: Source) -> dict[int, tuple[Label, ...]]:
    gold = GoldLabels()
    for raw in raw_records(source, "Reading gold"):
        try:
            record = formats.parse_labels(raw.text)
            if record.own_id and record.annotations == []:
                gold.absent.add(record.page_id)
                continue
            if not record.annotations:
                raise NqError("the record has no annotations, so it cannot serve as gold")
            example_id = record.page_id
            labels = (LOST,) if record.is_answer_lost else tuple(map(to_label, record.annotations))
            earlier = gold.setdefault(example_id, labels)
            if earlier is not labels and _in_words(earlier) != _in_words(labels):
                name = shown_id(example_id)
                raise NqError(f"the id {name} occurs earlier with different annotations")
        except NqError as error:
            source.reject(raw.where, error)
        if len(gold) == source.max_examples:
            break
    if not gold:
        lack = "none of its answers is in its page" if gold.absent else "holds no good record"
        raise NoGold.at(source, lack)
    return gold


def to_label(answer: formats.AnswerRecord) -> Label:
    shorts = tuple(filter(None, map(_place, answer.short_answers or ())))
    return Label(_place(answer.long_answer), shorts, formats.parse_yes_no(answer.yes_no_answer))


def _place(span: formats.SpanRecord | None) -> AnswerSpan | None:
    place = AnswerSpan(span.words, span.bytes) if span else None
    return place if place and any(place) else None


def _in_words(labels: tuple[Label, ...]) -> list:
    """Only one of NQ's two formats has byte offsets."""
    return [
        (label.long and label.long.words, [place.words for place in label.shorts], label.yes_no)
        for label in labels
    ]


class _PredictionRecord(formats.AnswerRecord, kw_only=True):
    example_id: int | str | float
    long_answer_score: float | None = None
    short_answers_score: float | None = None
    short_answer_cut: Cut | None = None
    page_checksum: str | None = None
    is_trained_on: bool = False


class _PredictionsFile(msgspec.Struct):
    predictions: list[_PredictionRecord]
    format_version: int = FORMAT_VERSION
    score_threshold: float = -math.inf
    likeliest_span_first: bool = False
    own_ids: bool = False


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Answers by position."""

    path: str
    by_id: dict[int, Prediction]
    threshold: float = -math.inf  # An answer that scores below it counts as not given.
    trained_on: frozenset[int] = frozenset()

    def judge(self, gold: Gold) -> AnswerOutcomes:
        """All answers, given or not, in the gold's order. A missing one is a blank."""
        check_overlap(self.path, self.by_id, gold, "count as blank")
        lowest = min(min(given.long_score, given.short_score) for given in self.by_id.values())
        blank = Prediction(Label(), lowest, lowest)
        return judge(gold.values(), (self.by_id.get(example_id, blank) for example_id in gold))


@dataclasses.dataclass(frozen=True)
class TextPredictions:
    by_id: dict[int, str]
    trained_on: frozenset[int]


def read_predictions(path: str, own_ids: Collection[int] = ()) -> Predictions:
    """`own_ids` are gold's, if it holds people's own questions. nq's own files need none."""
    return _by_position(path, read_submitted(path), own_ids)


def read_positions_or_texts(path: str, own_ids: Collection[int]) -> Predictions | TextPredictions:
    """As `read_predictions`, but the file may also hold answers as text."""
    content = opening.read_whole(path)
    if (answers := read_text_answers(path, content)) is None:
        return _by_position(path, _submitted_text(path, content), own_ids)
    _, trained_on = _listed_ids(_checked(path, answers), own_ids)
    return TextPredictions(answers, trained_on)


def read_submitted(path: str) -> str:
    """Unlike `files.read_text`, it takes what people submit: zipped, or in Excel's encoding."""
    return _submitted_text(path, opening.read_whole(path))


def _submitted_text(path: str, content: bytes) -> str:
    if opening.binary_format(content):
        raise NqError.at(
            path,
            "is an Excel workbook, which can only give answers as text, under id and answer",
            "save answers by position as CSV",
        )
    containers.check_is_data(path, content.lstrip())
    return opening.decode_text(content, path)


def check_overlap(path: str, ids: Collection[int], gold: Mapping, fate_of_missing: str) -> None:
    missing = [example_id for example_id in gold if example_id not in ids]
    # Questions whose answers are absent were named already, as gold was read.
    absent = gold.absent if isinstance(gold, GoldLabels) else ()
    unknown = [key for key in ids if key not in gold and key not in absent]
    rounded = {float(key) for key in missing if abs(key) > 2**53 and not own_text(key)}
    rounded |= {float(f"{key:.14e}") for key in rounded}  # A spreadsheet keeps 15 digits.
    if any(float(example_id) in rounded for example_id in unknown):
        raise NqError.at(path, "its ids were rounded through floats", "keep ids as text or int64")
    if len(missing) == len(gold):
        raise NqError.at(path, "none of its ids is in the gold file")
    if missing:
        console.notice(
            f"{path} lacks {len(missing):,} gold ids, which {fate_of_missing}: {_some(missing)}"
        )
    if unknown:
        console.notice(
            f"{path} has {len(unknown):,} ids that gold lacks, left out: {_some(unknown)}"
        )


def _by_position(path: str, text: str, own_ids: Collection[int]) -> Predictions:
    is_json = text.lstrip()[:1] in ("{", "[")
    try:
        predictions = (_from_json if is_json else _from_csv)(path, text, own_ids)
    except (csv.Error, RecursionError) as error:
        raise NqError.at(path, f"cannot be read: {error}") from None
    file = _checked(path, predictions.by_id)
    if is_json:
        return predictions
    with_pages, trained_on = _listed_ids(file, own_ids)
    by_id = {with_pages.get(key, key): given for key, given in predictions.by_id.items()}
    return Predictions(path, by_id, trained_on=trained_on)


def _checked(path: str, by_id: Mapping) -> OutputFile:
    if not by_id:
        raise NqError.at(path, "holds no predictions")
    file = OutputFile(path)
    if change := file.change():  # People edit these files, so it is no error.
        console.notice(f"{change}, so it was edited or damaged after nq wrote it")
    return file


def _listed_ids(
    file: OutputFile, own_ids: Collection[int]
) -> tuple[dict[int, int], frozenset[int]]:
    """What only predictions.json has room for: ids that know their pages, and those trained on."""
    if not (listing := file.written_with()):
        return {}, frozenset()
    with_pages, trained_on = {}, set()
    for question in listing.predictions:
        is_own = listing.own_ids and isinstance(question.example_id, str)
        key = _parse_id(question.example_id, own_ids, is_own, question.page_checksum)
        with_pages[key] = key
        if question.is_trained_on:
            trained_on.add(key)
    return with_pages, frozenset(trained_on)


def _parse_id(
    value: int | str | float, own_ids: Collection[int], is_own: bool, page: str | None = None
) -> int:
    """A number may be an own id, or one of NQ's, or the hash that nq 0.1.0 wrote for an own id."""
    if not (own_ids or is_own) or (page and isinstance(value, int)):
        return formats.parse_with_own_id(value, None, page)
    named = OwnId(str(value), page)
    if named in own_ids or not own_ids:
        return named
    try:
        return formats.parse_id(value)
    except NqError:
        return named


def _from_json(path: str, text: str, own_ids: Collection[int]) -> Predictions:
    try:
        document = msgspec.json.decode(
            text, type=_PredictionsFile | list[_PredictionRecord], strict=False
        )
    except msgspec.DecodeError as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = ":" + str(text.encode().count(b"\n", 0, int(byte[1])) + 1) if byte else ""
        problem = f"is not nq_eval's JSON of predictions: {error}"
        raise NqError.at(f"{path}{line}", problem) from None
    if isinstance(document, list):
        document = _PredictionsFile(document)
    if document.format_version > FORMAT_VERSION:
        raise NqError.at(
            path, f"has the newer format version {document.format_version}", "upgrade nq"
        )
    if math.isnan(document.score_threshold):
        raise NqError.at(path, "has a score_threshold of NaN")
    by_id: dict[int, Prediction] = {}
    unscored, trained_on = [], set()
    for number, record in enumerate(document.predictions, 1):
        with located(f"{path}: prediction {number}"):
            label = to_label(record)
            if document.likeliest_span_first:
                label = label._replace(shorts=LikeliestFirst(label.shorts))
            scores = (record.long_answer_score or 0.0, record.short_answers_score or 0.0)
            if label.shorts and label.yes_no != "NONE":
                raise NqError("has both short spans and a yes or no; give one of them")
            if any(map(math.isnan, scores)):
                raise NqError("has a score of NaN")
            finite = (min(max(score, -_LARGEST), _LARGEST) for score in scores)
            is_own = document.own_ids and isinstance(record.example_id, str)
            example_id = _parse_id(record.example_id, own_ids, is_own, record.page_checksum)
            long_score, short_score = finite
            prediction = Prediction(label, long_score, short_score, record.short_answer_cut)
            if by_id.setdefault(example_id, prediction) != prediction:
                raise NqError(f"the id {record.example_id} occurs earlier with a different answer")
            if (label.long and record.long_answer_score is None) or (
                label.has_short and record.short_answers_score is None
            ):
                unscored.append(example_id)
            if record.is_trained_on:
                trained_on.add(example_id)
    if unscored:
        console.notice(
            f"{path} has {len(unscored):,} answers with no score, taken as 0: {_some(unscored)}"
        )
    return Predictions(path, by_id, document.score_threshold, frozenset(trained_on))


def _from_csv(path: str, text: str, own_ids: Collection[int]) -> Predictions:
    is_own = output_files.has_own_ids(path)
    wanted = [name.lower() for name in CSV_HEADER]
    lines = io.StringIO(text, newline="").readlines()
    header = next(
        (n for n, line in enumerate(lines) if all(w in line.lower() for w in wanted)), None
    )
    if header is None:
        raise NqError.at(
            f"{path}:1",
            f"is neither JSON nor a CSV with the header {','.join(CSV_HEADER)}, or with the"
            " columns id and answer",
        )
    # The header's own names hold no separator, so the one between them is the file's.
    reader = csv.reader(lines[header:], delimiter=max(",;\t|", key=lines[header].count))
    names = [name.strip().lower() for name in next(reader)]
    if not set(wanted) <= set(names):
        raise NqError.at(f"{path}:{header + 1}", f"needs the columns {' and '.join(CSV_HEADER)}")
    cells: dict[tuple[int, str], Label] = {}
    for row in reader:
        if not any(map(str.strip, row)):
            continue
        with located(f"{path}:{header + reader.line_num}"):
            row += [""] * len(names)
            name, value = (row[names.index(column)].strip() for column in wanted)
            example_id, _, kind = spreadsheets.unescape_formula(name).rpartition("_")
            if (kind := kind.lower()) not in ("long", "short"):
                raise NqError(f"{name!r} is neither <id>_long nor <id>_short")
            label = parse_cell(value, kind)
            if cells.setdefault((_parse_id(example_id, own_ids, is_own), kind), label) != label:
                raise NqError(f"{name} occurs earlier with a different answer")
    by_id = {}
    for number, _ in cells:
        long, short = (cells.get((number, kind), Label()) for kind in ("long", "short"))
        by_id[number] = Prediction(short._replace(long=long.long))
    lone = [key for key in by_id if (key, "long") not in cells or (key, "short") not in cells]
    if lone:
        console.notice(
            f"{path} has one row of two for {len(lone):,} ids; the other counts as blank:"
            f" {_some(lone)}"
        )
    return Predictions(path, by_id)


def parse_cell(value: str, kind: str) -> Label:
    if kind == "short" and value.upper() in ("YES", "NO"):
        return Label(yes_no=formats.parse_yes_no(value))
    matches = [re.fullmatch(r"(-?\d{1,18}):(-?\d{1,18})", part) for part in value.split()]
    if re.fullmatch(r"\d+:\d\d:\d\d( [AP]M)?", value):
        raise SpanAsTime(
            f"a spreadsheet turned a span into the time {value}", "keep the column as text"
        )
    if not all(matches) or (kind == "long" and len(matches) > 1):
        raise NqError(f"{value!r} is not a {kind} answer such as 12:34")
    spans = (formats.SpanRecord(int(match[1]), int(match[2])).words for match in matches if match)
    places = tuple(AnswerSpan(span) for span in spans if span)
    return Label(shorts=places) if kind == "short" else Label(next(iter(places), None))


def _some(ids: list[int]) -> str:
    return ", ".join(map(shown_id, ids[:3])) + (", ..." if len(ids) > 3 else "")
