"""What the wording of an English question rules out, for a reader that always gives a span."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import msgspec
import numpy as np

from nq.answers._ensembling.aligned import Opinions
from nq.answers.combine import RankedSpans
from nq.answers.evidence import Evidence, ShortEvidence, index_ranges
from nq.answers.rules import Choice, Rule
from nq.config.parts import NonNegative, configurable
from nq.data._lexical import terms_of

# A SavedModel reads these patterns too, so they keep to what RE2 knows.
_pattern = functools.partial(re.compile, flags=re.ASCII)
_ASKING = r"\b(?:who|whom|whose|what|which|when|where|why|how)\b"
_NOT = " ?n['\u2019]?t"
_VERB = (
    rf"(?:(?:is|are|was|were|do|does|did|has|have|had|could|would|should|must)(?:{_NOT})?"
    rf"|am|can|cannot|will|shall|may|might|(?:ca|wo){_NOT}) "
)
_REQUEST = _pattern(  # "can you tell me when it opens" asks when.
    r"\w+ (?:you|u|i|we|anyone|someone) (?:please )?(?:tell|know|say|name|list|give|show|explain)\b"
)
_REQUEST_IF = _pattern(rf"{_REQUEST.pattern}(?: me| us)?,? (?:if|whether)\b")
_YES_OR_NO = _pattern(
    rf"\W*(?:(?:and|but|so) )?{_VERB}|.*\b(?:true or false|yes or no)\b|.*, (?:right|correct)$"
)
_LATER_VERB = _pattern(rf".*[,.:;] {_VERB}")  # "in winter, is it open"
_FROM_ASKING = _pattern(f"{_ASKING}.*")
_ASKS_IN_PLACE = _pattern(rf".*(?:{_ASKING}|\bhow (?:many|much|long)\b.*|\b(?:what|which) \w+)$")
_NO_OPTION = _pattern("(?:not|no|false)(?: |$)")
_CELL_EDGE = re.compile(r"</T[dh]>")


@configurable
class CheckedSpans(RankedSpans):
    """As RankedSpans, but no span leaves its cell, and one that repeats the question loses.

    Passages keep the ranker's own scores, even those that a cascade cut, so that a rule can see how
    far the answer's passage leads.
    """

    echo_penalty: NonNegative = 2.0  # times the share of its words that are in the question
    option_bonus: NonNegative = 2.0  # instead, for the A or the B of a question with "A or B"

    _TAKES_ALL_PROPOSALS = True

    def combine(self, members: Sequence[Evidence]) -> Evidence:
        """Only what a reader saw counts as read."""
        combined, readers = super().combine(members), [one for one in members if one.shorts]
        read = [index for one in readers for indices in one.read for index in range(*indices)]
        return msgspec.structs.replace(combined, read=index_ranges(read)) if read else combined

    def _shorts(self, member: Evidence) -> Sequence[ShortEvidence]:
        return [short for short in member.shorts if not _CELL_EDGE.search(short.text)]

    def _values(self, opinions: Opinions) -> np.ndarray:
        values = super()._values(opinions)
        if opinions.kind is not ShortEvidence:
            rankers = [not member.shorts for member in opinions.members]
            return values[:, [rankers.index(True)] * len(rankers)] if any(rankers) else values
        question = opinions.members[0].question
        asked, options = set(_terms(question)), _options(question)

        def change(terms: list[str]) -> float:
            if options.intersection(terms):
                return self.option_bonus
            return -self.echo_penalty * sum(one in asked for one in terms) / max(1, len(terms))

        return values + np.array([change(_terms(short.text)) for short in opinions.answers])


@configurable
class YesNoQuestions(Rule):
    """A question that asks for a yes or a no gets its passage, and no span."""

    _READS_ALL_EVIDENCE = True

    def apply(self, choice: Choice) -> Choice:
        if choice.yes_no != "NONE" or not _asks_yes_or_no(choice._question):
            return choice
        span = _terms(choice.short_evidence.text) if choice.short_evidence else ()
        is_option = bool(_options(choice._question).intersection(span))
        return choice if is_option else dataclasses.replace(choice, is_short_vetoed=True)


READ_TEXT = (CheckedSpans, YesNoQuestions)  # the only shipped parts that read evidence's text


def _asks_yes_or_no(question: str) -> bool:
    plain = _plain(question)
    if _REQUEST.match(plain):
        return bool(_REQUEST_IF.match(plain))
    asks = _YES_OR_NO.match(plain) or _LATER_VERB.match(_FROM_ASKING.sub("", plain))
    return bool(asks) and not _ASKS_IN_PLACE.match(plain)


def _plain(question: str) -> str:
    return " ".join(question.lower().split()).rstrip("? ")


def _options(question: str) -> set[str]:
    """The term on each side of "or"."""
    before, word, after = _plain(question).rpartition(" or ")
    if not word or _NO_OPTION.match(after):
        return set()
    return {*_terms(before)[-1:], *_terms(after)[:1]}


def _terms(text: str) -> list[str]:
    return [term for word in text.split() for term in terms_of(word)]
