"""Sorts each question into one kind of success or error."""

from collections.abc import Iterable, Sequence

from nq.answers.evidence import Answer, Evidence
from nq.answers.scoring.metrics import AnswerSpan, Label, Outcomes
from nq.data.example import Candidates, Span

# The long answer is judged first. Only where it is right does the short one name the error.
VERDICTS = {
    "right": "Both answers are right, or the long one is and no short one is due.",
    "rightly blank": "There is no answer, and none was given.",
    "lost at the cut": "The gold candidate was never read: a cascade or a limit left it out.",
    "missed": "There is a long answer, but none was given.",
    "spurious": "There is no answer, but one was given.",
    "wrong candidate": "Another long answer was given.",
    "wrong span": "The candidate is right, and the short answer is elsewhere in it.",
    "overlapping span": "The candidate is right, and the short answer overlaps a gold one.",
    "missed short": "The candidate is right, but the short answer was left blank.",
    "spurious short": "The candidate is right, but no short answer was due.",
}
SUCCESSES = ("right", "rightly blank")


def verdict(
    long: Outcomes, short: Outcomes, labels: Sequence[Label], answer: Answer, was_read: bool
) -> str:
    """`long` and `short` are one question's outcomes, as given."""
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
    gold = word_spans(place for label in labels for place in label.shorts)
    overlaps = any(a.start < b.end and b.start < a.end for a in gold for b in answer.shorts)
    return "overlapping span" if overlaps else "wrong span"


def was_gold_read(evidence: Evidence, labels: Sequence[Label], candidates: Candidates) -> bool:
    """Reading a row of the gold table counts, and so does reading the table around a gold row."""
    for gold in word_spans(label.long for label in labels):
        touches = (candidates.starts < gold.end) & (gold.start < candidates.ends)
        if any(touches[start:end].any() for start, end in evidence.read):
            return True
    return False


def word_spans(places: Iterable[AnswerSpan | None]) -> list[Span]:
    return list(dict.fromkeys(place.words for place in places if place and place.words))
