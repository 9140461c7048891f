"""One question as the report shows it: its verdict, its gold, and each run's answers."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nq.answers import metrics
from nq.answers.decide import VETOED
from nq.answers.evidence import Answer, Evidence
from nq.answers.metrics import LOST, AnswerSpan, Label, Outcomes
from nq.answers.scoring import evaluation
from nq.data.documents.outline import CELLS, ITEMS
from nq.data.example import Candidates, Example, Span, shown_id
from nq.data.retrieval.excerpts import Excerpt
from nq.data.words import TAG
from nq.reporting.excerpts import excerpt, spelling
from nq.system.console import rounded_score
from nq.system.errors import NqError

# The long answer is judged first. Only where it is right does the short one name the error.
VERDICTS = {
    "right": "Both answers are right, or the long one is and no short one is due.",
    "rightly blank": "There is no answer, and none was given.",
    "lost in retrieval": "None of the passages that were retrieved has the answer.",
    "lost at the cut": "The gold candidate was never read: a cascade or a limit left it out.",
    "missed": "There is a long answer, but none was given.",
    "spurious": "There is no answer, but one was given.",
    "wrong candidate": "Another long answer was given.",
    "wrong span": "The candidate is right, and the short answer is elsewhere in it.",
    "overlapping span": "The candidate is right, and the short answer overlaps a gold one.",
    "swapped yes/no": "The candidate is right, but yes was given for no, or no for yes.",
    "yes/no for a span": "The candidate is right, but yes or no was given where a span is due.",
    "span for yes/no": "The candidate is right, but a span was given where yes or no is due.",
    "missed short": "The candidate is right, but the short answer was left blank.",
    "spurious short": "The candidate is right, but no short answer was due.",
    "gold not in page": "The gold answer is not in the page, so it is scored only as text.",
    "not run": "The run's evidence lacks this question.",
}
SUCCESSES = ("right", "rightly blank")
UNJUDGED = ("gold not in page", "not run")  # These are not the model's errors.

_PAGE_LENGTHS = (2_000, 5_000, 10_000, 20_000)
_KINDS = {"P": "paragraph", "Table": "table", "Tr": "table row"}
_KINDS |= dict.fromkeys(("Ul", "Ol", "Dl"), "list") | dict.fromkeys(ITEMS, "list item")
LENGTHS = [*(f"up to {limit:,} words" for limit in _PAGE_LENGTHS), "longer"]
_WORDS_AROUND_A_STRAY = 30


class OwnWording(NamedTuple):
    """What a user's own question has beyond its Example."""

    question: str
    answers: Sequence[str]
    shown: Sequence[str]
    excerpt: Excerpt | None = None


class Attempt(NamedTuple):
    """One run's part in one question."""

    evidence: Evidence | None
    answer: Answer


def describe(
    key: int,
    labels: Sequence[Label],
    attempts: Sequence[Attempt],
    page: Example | None,
    own: OwnWording | None,
) -> dict[str, Any]:
    """An own question has no labels if its answer is not in its page."""
    answers, spelled = [attempt.answer for attempt in attempts], own.shown if own else None
    places = (span for answer in answers for span in (answer.long, *answer.shorts) if span)
    if page and any(span.end > len(page.words) for span in places):
        raise NqError(f"the evidence for {shown_id(key)} was made for another page")
    gold_longs = _word_spans(label.long for label in labels) if metrics.has_long(labels) else []
    if own:  # Of the many places that a text may have, the likeliest and those that a run chose.
        chosen = (*gold_longs[:1], *(answer.long for answer in answers))
        gold_longs = [span for span in gold_longs if span in chosen]
    kind = "not retrieved" if LOST in labels else _kind(page, gold_longs)
    if own and page and gold_longs:  # A table shows the row in it, and either is right.
        kind = _kind(page, _around(page, gold_longs[0]))
        gold_longs = [
            span for span in gold_longs if sum(outer.contains(span) for outer in gold_longs) == 1
        ]
    with_short = [label for label in labels if label.has_short] if metrics.has_short(labels) else []
    gold_spans = _word_spans(place for label in with_short for place in label.shorts)
    if own:
        gold_shorts = [_Short(text, (text,)) for text in own.answers]
    else:
        gold_shorts = [
            _Short.of(_word_spans(label.shorts), label.yes_no, page, None) for label in with_short
        ]
    asked = (attempt.evidence.question for attempt in attempts if attempt.evidence)
    question: dict[str, Any] = {
        "id": shown_id(key),  # JavaScript would round the number.
        "question": own.question if own else page.question if page else next(asked, ""),
        "type": evaluation.answer_type(labels) if labels else "not in page",
        "kind": kind if labels else "not in page",
        "length": _length(page),
        "long": _positions(gold_longs),
        "shorts": list(dict.fromkeys(short.text for short in gold_shorts)),
        "spans": list(dict(gold_shorts).values()),
        "runs": [_outcome(attempt, labels, page, spelled) for attempt in attempts],
        "excerpts": [],
    }
    if page:
        question["excerpts"] = _excerpts(page, gold_longs, gold_spans, answers, spelled)
    if own and own.excerpt:
        for shown in question["excerpts"]:
            start = int(shown["words"].partition(":")[0])
            shown["page"] = own.excerpt.page_at(Span(start, start + 1)).name
    return question


def verdict(
    long: Outcomes, short: Outcomes, labels: Sequence[Label], answer: Answer, was_read: bool
) -> str:
    """`long` and `short` are one question's outcomes, as given."""
    if not labels:
        return "gold not in page"
    if LOST in labels:
        return "lost in retrieval"
    if not long.has_gold and (long.answered or (short.answered and not short.correct)):
        return "spurious"
    if long.has_gold and not long.correct:
        if not was_read:
            return "lost at the cut"
        return "wrong candidate" if long.answered else "missed"
    if short.correct or not (short.answered or short.has_gold):
        return "right" if long.has_gold or short.has_gold else "rightly blank"
    if not (short.answered and short.has_gold):
        return "spurious short" if short.answered else "missed short"
    is_yes_no_due = evaluation.answer_type(labels) == "yes-no"
    if answer.yes_no != "NONE":
        return "swapped yes/no" if is_yes_no_due else "yes/no for a span"
    gold = _word_spans(place for label in labels for place in label.shorts)
    if any(span.overlaps(given) for span in gold for given in answer.shorts):
        return "overlapping span"
    return "span for yes/no" if is_yes_no_due else "wrong span"


def _was_gold_read(evidence: Evidence, labels: Sequence[Label], candidates: Candidates) -> bool:
    """Reading a row of the gold table counts, and so does reading the table around a gold row."""
    for gold in _word_spans(label.long for label in labels):
        touches = (candidates.starts < gold.end) & (gold.start < candidates.ends)
        if any(touches[start:end].any() for start, end in evidence.read):
            return True
    return False


def _word_spans(places: Iterable[AnswerSpan | None]) -> list[Span]:
    return list(dict.fromkeys(place.words for place in places if place and place.words))


class _Short(NamedTuple):
    text: str
    spans: tuple[str, ...] = ()  # The text of each; empty for yes, no and bare positions.

    @classmethod
    def of(
        cls, spans: Sequence[Span], yes_no: str, page: Example | None, spelled: Sequence[str] | None
    ) -> "_Short":
        if yes_no != "NONE" or not page:
            return cls(_positions(spans) if yes_no == "NONE" else yes_no)
        texts = tuple(plain_text(page.words, span, spelled) for span in spans)
        return cls("; ".join(texts), texts) if any(texts) else cls(_positions(spans))


def _outcome(
    attempt: Attempt, labels: Sequence[Label], page: Example | None, spelled: Sequence[str] | None
) -> dict[str, Any]:
    evidence, answer = attempt
    long_given, short_given = metrics.judge_answers([labels], [answer]).at(0)
    given = (long_given[0], short_given[0])
    was_read = _was_gold_read(evidence, labels, page.candidates) if page and evidence else True
    short = _Short.of(sorted(answer.shorts), answer.yes_no, page, spelled)
    if spelled and answer.cut:
        short = _Short(text := answer.cut_from(short.text), (text,))
    if evidence and answer.shorts and not page:  # Evidence has the text of its spans.
        texts = [
            listed.text
            for listed in evidence.shorts
            if listed.spans == answer.shorts and listed.text
        ]
        short = short._replace(spans=tuple(texts[:1]))
    return {
        "verdict": verdict(*given, labels, answer, was_read) if evidence else "not run",
        "long": _positions([answer.long] if answer.long else []),
        "short": short.text,
        "spans": short.spans,
        "scores": (rounded_score(answer.long_score, 2), rounded_score(answer.short_score, 2)),
        "given": [bool(outcome.answered) for outcome in given],
        "right": [bool(outcome.is_right) for outcome in given],
        "is_vetoed": answer.short_score <= VETOED / 2,
    }


def _excerpts(
    page: Example,
    gold_longs: Sequence[Span],
    gold_spans: Sequence[Span],
    answers: Sequence[Answer],
    spelled: Sequence[str] | None,
) -> list[dict[str, Any]]:
    """A mark's bits are 1 for gold, 2 and 4 for each run's answer, and 8 and 16 if withheld."""
    marks: list[Sequence[Span]] = [gold_spans, (), (), (), ()]
    # Why each passage is shown: as whose (0 is gold's), and as what.
    roles: dict[Span, list[tuple[int, str]]] = {span: [(0, "long")] for span in gold_longs}
    for number, answer in enumerate(answers, 1):
        is_withheld = answer.short_score < 0
        marks[number + 2 if is_withheld else number] = answer.shorts
        if answer.long:
            role = "long" if answer.long_score >= 0 else "withheld"
            roles.setdefault(answer.long, []).append((number, role))
    for number, answer in enumerate(answers, 1):
        for short in answer.shorts:
            if not any(span.contains(short) for span in roles):
                roles[_around(page, short)[-1]] = [(number, "around")]
    return [
        {
            "roles": own,
            "words": _positions([span]),
            "kind": _kind(page, [span]),
            "nodes": excerpt(page.words, span, marks, spelled, _around(page, span)[0]),
        }
        for span, own in roles.items()
    ]


def _around(page: Example, span: Span) -> list[Span]:
    """The candidates that contain it, outermost first, or else the words on each side."""
    start, end = span.start - _WORDS_AROUND_A_STRAY, span.end + _WORDS_AROUND_A_STRAY
    found = list(map(page.candidates.span, page.candidates.around(span)))
    return found or [Span(max(0, start), min(len(page.words), end))]


def _kind(page: Example | None, longs: Sequence[Span]) -> str:
    if not (page and longs):
        return "no answer" if page else "unknown"
    tag = TAG.fullmatch(page.words[longs[0].start])
    return _KINDS.get(tag[2] if tag else "", "other")


def _length(page: Example | None) -> str:
    if not page:
        return "unknown"
    return LENGTHS[sum(len(page.words) >= limit for limit in _PAGE_LENGTHS)]


def _positions(spans: Sequence[Span]) -> str:
    return " ".join(f"{span.start}:{span.end}" for span in spans)


def plain_text(words: Sequence[str], span: Span, spelled: Sequence[str] | None) -> str:
    """A short answer's words, with a bar between cells and a new line for any other tag."""
    text, gap = "", ""
    for index in range(*span):
        if not (tag := TAG.fullmatch(words[index])):
            space, word = spelling(words, spelled, index)
            text += (gap or space) + word if text else word
            gap = ""
        elif tag[1]:
            gap = gap or " "
        elif gap != "\n":
            gap = " | " if tag[2] in CELLS else "\n"
    return text
