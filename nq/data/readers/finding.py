"""Where an answer that is given as text stands in its document.

`Finder` searches for it, however it is spelled. `true_start` checks an offset that came with it.
"""

import collections
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nq.data.documents.document import Document, find_words
from nq.data.example import Span
from nq.data.readers.questions import GivenAnswer
from nq.data.words import TAG
from nq.system.errors import NqError

_BETWEEN_NUMBERS = "|"  # 1-0 is not 10.
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+(\.\d+)?")
_EXPONENT = re.compile("(?<=[0-9])(?=[⁰¹²³⁴⁵⁶⁷⁸⁹₀-₉½¼¾])")
_ACCENTS = re.compile("[\u0300-\u036f]")  # Other marks, as in Hindi, are letters of their own.
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_MINUS_SIGNS = str.maketrans("\u2212\u2013", "--")
# What may stand before a number as its sign or its decimal point, and after a word as in C++ or B-
_BEFORE, _AFTER = re.compile(r"-[$£€¥]?\.?$|\.$"), re.compile(r"\+\+|[-+#♯♭*]")
# The same, where it cannot be a hyphen, a range, a full stop or a note's mark
_SURE_BEFORE = re.compile(
    r"(?:^|[^A-Za-z0-9)\]%.\s-]|(?:^|\s)[^\s0-9]*\s)[-.]\D{0,2}$|\u2212\D{0,2}$"
)
_SURE_AFTER = re.compile(r"\w+(?:\+\+|[+#♯♭](?!\w))|\w-(?![\w,-]| (?:and|or|to)\b)")

_BARRIER = "\n"  # No answer runs across a tag.
_HANGUL = re.compile("[\u1100-\u11ff]")  # Korean joins a particle to the end of a word.
_ARTICLES = ("the", "a", "an")
_DASHES = str.maketrans(
    "\u2010\u2011\u2013\u2014\u2212\u2018\u2019\u201c\u201d", "-----''\"\""
)  # and quotes
_MEANINGLESS = ".,;:!?\"'()[]«»。、「」।"  # at an answer's edge, unlike the signs of -5, 5% and C++
_COMMON = re.compile(  # On a short page even these are rare.
    "an?|and|are|as|at|be|by|did|do|does|for|from|ha[ds]|have|how|i[nst]|o[fnr]|that|the|this|to"
    "|was|were|what|when|where|which|whom?|why|with"
)
_SHORT_PAGE = 1000  # words; a shorter one says little about which are rare
_STEM = 5  # letters
_REACH = 25  # words; a word of the question this far away counts half
_FIRST_MENTION = 1.25  # Within a passage, NQ's annotators mostly mark that one.
_AS_SPELLED, _WHOLE_CELL = 0.5, 3.0  # A rare word of the question, close by, gives about 10.
_MOST_PLACES = 2000  # that are weighed
_NEAR = 10  # characters by which a given offset may miss


class Place(NamedTuple):
    span: Span
    is_exact: bool


class Finder:
    def __init__(self, document: Document) -> None:
        self._document = document
        keys = [
            _BARRIER if word[0] == "<" and TAG.fullmatch(word) else _spelling_key(shown.lstrip())
            for word, shown in zip(document.words, document.shown, strict=True)
        ]
        self._text, self._starts, self._ends, self._words = _joined(keys)
        self._stems = np.array([hash(_stem(key)) for key in keys], np.int64)
        self._innermost = np.full(len(keys), -1, np.int32)  # each word's candidate
        candidates = document.candidates
        for index, span in enumerate(zip(candidates.starts, candidates.ends, strict=True)):
            self._innermost[slice(*span)] = index  # Parents come first.

    def places(self, answer: str, question: str) -> list[Place]:
        """Each place in a candidate, the likeliest first. Case, accents and punctuation aside."""
        shown = _shown_words(answer)
        found = self._in_candidates(self._alike(shown))
        if not found and shown[1:] and shown[0].lstrip().lower() in _ARTICLES:
            found = self._in_candidates(self._alike(shown := shown[1:]))
        found = sorted({*found, *self._in_candidates(self._same_number(shown, bool(found)))})
        words = [word.lstrip() for word in shown]
        spans = list(filter(None, (self._with_signs(span, words) for span in found)))
        wanted = " ".join(unicodedata.normalize("NFC", answer).split())
        places = [Place(span, self._document.text(span) == wanted) for span in spans]
        if len(places) <= 1:
            return places
        scores = self._nearness(spans, question, {_stem(_spelling_key(word)) for word in words})
        candidates = self._innermost[[span.start for span in spans]]
        scores[np.unique(candidates, return_index=True)[1]] *= _FIRST_MENTION
        scores += [
            _AS_SPELLED * place.is_exact + _WHOLE_CELL * self._stands_alone(place.span)
            for place in places
        ]
        return [places[index] for index in np.argsort(-scores, kind="stable")]

    def is_in_heading(self, answer: str) -> bool:
        return any(self._innermost[span.start] < 0 for span in self._alike(_shown_words(answer)))

    def passage(self, question: str) -> Span | None:
        """The candidate that shares most with a question, which stands in for a yes or no's."""
        count = len(self._document.candidates)
        scores = np.zeros(count + 1)  # The last is for the words outside any.
        for weight, positions in self._terms(question, set()):
            scores[np.unique(self._innermost[positions])] += weight
        return self._document.candidates.span(int(np.argmax(scores[:-1]))) if count else None

    def _in_candidates(self, spans: Iterator[Span]) -> list[Span]:
        inside = (span for span in spans if self._innermost[span.start] >= 0)
        return list(itertools.islice(inside, _MOST_PLACES))

    def _alike(self, shown: Sequence[str], spans: Iterable[Span] | None = None) -> Iterator[Span]:
        """Those of the spans, by default its matches, that have the answer's spaces and signs."""
        spacing = _Spacing.of(shown, Span(0, len(shown)))
        if spans is None:
            spans = self._matches([word.lstrip() for word in shown])
        for span in spans:
            if spacing.agrees_with(_Spacing.of(self._document.shown, span)):
                yield span

    def _same_number(self, shown: Sequence[str], is_found: bool) -> Iterator[Span]:
        """A spreadsheet drops and adds zeros.

        If the answer is found as it is, only 4.00 still rivals its 4: 3.10 may be another version.
        """
        keys = [key for word in shown if (key := _spelling_key(word.lstrip()))]
        number = shortest_number(keys[0]) if len(keys) == 1 else None
        if not number or (is_found and (number != keys[0] or "." in number)):
            return iter(())
        places = self._numbers.get(number, [])
        if is_found:  # The 07 of a date is a poor rival to a 7.
            places = [place for place in places if self._document.words[place][0] == number[0]]
        return self._alike(shown, (Span(place, place + 1) for place in places))

    @functools.cached_property
    def _numbers(self) -> dict[str | None, list[int]]:
        places = collections.defaultdict(list)
        for index, word in enumerate(self._document.words):
            if word[0].isdigit():
                places[shortest_number(word)].append(index)
        return places

    def _matches(self, words: Sequence[str]) -> Iterator[Span]:
        if not words:
            return
        sought, *_ = _joined([_spelling_key(word) for word in words])
        if not sought:  # nothing but signs
            shown = [word.lstrip().translate(_DASHES) for word in self._document.shown]
            signs = [word.translate(_DASHES) for word in words]
            for start in range(len(shown)):
                if shown[start : start + len(signs)] == signs:
                    yield Span(start, start + len(signs))
            return
        place = -1
        while (place := self._text.find(sought, place + 1)) >= 0:
            first = self._starts.searchsorted(place)
            if first < len(self._starts) and self._starts[first] == place:
                last = self._ends.searchsorted(place + len(sought))
                if self._ends[last] == place + len(sought) or _HANGUL.match(sought[-1]):
                    yield Span(int(self._words[first]), int(self._words[last]) + 1)

    def _with_signs(self, span: Span, words: Sequence[str]) -> Span | None:
        """With the signs that the answer begins and ends with. None if one that matters is not."""
        if not any(map(_spelling_key, words)):
            return span
        edges, shown = [span.start, span.end - 1], self._document.shown
        for side, (step, ordered) in enumerate(((-1, words), (1, words[::-1]))):
            signs = list(itertools.takewhile(lambda word: not _spelling_key(word), ordered))
            signs = [sign.translate(_DASHES) for sign in signs]
            while signs and shown[edges[side] + step].lstrip().translate(_DASHES) == signs[-1]:
                edges[side] += step
                signs.pop()
            is_decimal_point = side == 0 and signs == ["."]
            if is_decimal_point or any(sign not in _MEANINGLESS for sign in signs):
                return None
        return Span(edges[0], edges[1] + 1)

    def _stands_alone(self, span: Span) -> bool:
        words = self._document.words
        return all(TAG.fullmatch(words[index]) for index in (span.start - 1, span.end))

    def _nearness(self, spans: Sequence[Span], question: str, ignored: set[str]) -> np.ndarray:
        """[spans]: the question's words count by their rarity, most if in the same candidate."""
        starts, ends = np.array(spans).T
        scores = np.zeros(len(spans))
        for weight, positions in self._terms(question, ignored):
            after = positions.searchsorted(starts)
            # [2, spans]: the nearest on each side
            nearest = positions.take([after - 1, after], mode="clip")
            distance = np.maximum(starts - nearest, nearest - ends + 1).clip(1)
            is_beside = self._innermost[nearest] == self._innermost[starts]
            scores += weight * (is_beside + _REACH / (_REACH + distance) * 2).max(axis=0)
        return scores

    def _terms(self, question: str, ignored: set[str]) -> Iterator[tuple[float, np.ndarray]]:
        """The weight and the positions of each word of the question that the page has."""
        usual = max(len(self._stems), _SHORT_PAGE) / 50  # times that a common word occurs
        keys = (_spelling_key(word.lstrip()) for word in _shown_words(question))
        stems = dict.fromkeys(_stem(key) for key in keys if not _COMMON.fullmatch(key))
        for stem in (stem for stem in stems if stem and stem not in ignored):
            if len(positions := np.flatnonzero(self._stems == hash(stem))):
                yield float(np.log1p(usual / len(positions))), positions


def as_shown(match: Any, text: str) -> str:
    """A word that was found in a text, with any space before it."""
    return " " + match[0] if text[match.start() - 1].isspace() else match[0]


def _shown_words(text: str) -> list[str]:
    """Its words, each with any space before it."""
    text = " " + unicodedata.normalize("NFC", text).replace("\u2019", "'")
    return [as_shown(match, text) for match in find_words(text)]


def _stem(word_key: str) -> str:
    """Of a word with a digit, which may be an id, all counts."""
    return word_key[:_STEM] if word_key.isalpha() else word_key


def _joined(keys: Sequence[str]) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """The keys as one text; and the start, the end and the index of each that is not empty."""
    words = [index for index, key in enumerate(keys) if key]
    kept = [keys[index] for index in words]
    parts = [
        _BETWEEN_NUMBERS + key if key[0].isdigit() and before[-1].isdigit() else key
        for before, key in zip([" ", *kept], kept, strict=False)
    ]
    ends = np.cumsum(list(map(len, parts)), dtype=np.int64)
    starts = ends - np.array(list(map(len, kept)), np.int64)
    return "".join(parts), starts, ends, np.array(words, np.int32)


@functools.lru_cache(maxsize=1 << 16)
def _spelling_key(word: str) -> str:
    """What is left to compare, without case and accents. It is empty for punctuation."""
    if _THOUSANDS.fullmatch(word):
        return word.replace(",", "")
    if not any(map(str.isalnum, word)):
        return ""
    plain = unicodedata.normalize("NFKD", _EXPONENT.sub(_BETWEEN_NUMBERS, word)).casefold()
    return re.sub("['\u2019_]", "", _ACCENTS.sub("", plain)).replace("\u2044", _BETWEEN_NUMBERS)


def shortest_number(word: str) -> str | None:
    """As a spreadsheet saves it: 3.50 is 3.5, 1,850.0 is 1850, and 007 is 7. None for no number."""
    if not _NUMBER.fullmatch(digits := _spelling_key(word)):
        return None
    whole, _, decimals = digits.partition(".")
    return f"{whole.lstrip('0') or 0}.{decimals}".rstrip("0").rstrip(".")


class _Spacing(NamedTuple):
    """The spaces and signs that some words' keys leave out. Places count along the joined keys."""

    starts: set[int]  # of the words
    spaces: set[int]  # between two words of letters
    signs: set[tuple[int, str]]  # also those that may be hyphens or the like
    sure_signs: set[tuple[int, str]]

    @classmethod
    def of(cls, shown: Sequence[str], span: Span) -> "_Spacing":
        """`shown` has each word with any space before it. Signs beside the span count."""
        spacing, place, last, between = cls(set(), set(), set(), set()), 0, "", ""
        for index in range(*span):
            if not (word := _spelling_key(shown[index].lstrip())):
                between += shown[index]
                continue
            spacing.starts.add(place)
            is_after_initial = len(last) == 1 and between.startswith(".")
            is_spaced = " " in between + shown[index] and not is_after_initial
            if is_spaced and last[-1:].isalpha() and word[0].isalpha():
                spacing.spaces.add(place)
            for sign, is_sure in _signs(shown, index):
                spacing.signs.add((place, sign))
                if is_sure:
                    spacing.sure_signs.add((place, sign))
            place, last, between = place + len(word), word, ""
        return spacing

    def agrees_with(self, other: "_Spacing") -> bool:
        """So "e-mail" is "email", but "not able" is not "notable", nor -5 or C++ their 5 or C."""
        return all(
            first.spaces <= second.starts and first.sure_signs <= second.signs
            for first, second in ((self, other), (other, self))
        )


def _signs(shown: Sequence[str], index: int) -> Iterator[tuple[str, bool]]:
    """Those that the word may have, and whether it surely does."""
    word = shown[index].lstrip()
    if word[0].isdigit():
        before = "".join(shown[max(0, index - 4) : index]) + shown[index].removesuffix(word)
        if found := _BEFORE.search(plain := before.translate(_MINUS_SIGNS)):
            # Soon after a number, an en dash is a range's.
            is_range = "\u2013" in before[-3:] and any(map(str.isdigit, before))
            is_sure = (
                bool(_SURE_BEFORE.search(before) or _SURE_BEFORE.search(plain)) and not is_range
            )
            yield from ((sign, is_sure) for sign in "-." if sign in found[0])
    else:
        after = "".join(shown[index + 1 : index + 4]).translate(_MINUS_SIGNS)
        if found := _AFTER.match(after):
            yield found[0], bool(_SURE_AFTER.match(word + after))


def true_start(context: str, answer: GivenAnswer) -> int:
    """Letter case aside, since MRQA's answers are often spelled otherwise than their spans."""
    text, start = answer.text, answer.start
    assert start is not None
    if start >= 0 and _lowered(context[start : start + len(text)]) == _lowered(text):
        return start
    lead, sought = len(text) - len(text.lstrip()), _lowered(text.strip())
    # UTF-8 takes up to four bytes a character, and half of a text may be line ends.
    first = max(0, start // 4 - _NEAR)
    window = _lowered(context[first : max(0, 2 * start + len(text) + _NEAR)])
    places = [first + match.start() for match in re.finditer(f"(?={re.escape(sought)})", window)]
    if sought.isascii():  # "no" is not in "know".
        places = [place for place in places if _words_cut(context, place, sought) < 2]
    near = [place for place in places if abs(place - lead - start) <= _NEAR]
    if not near:
        near = [place for place in places[:100] if start + lead in _other_lengths(context[:place])]
    if near:
        # A whole word goes before a nearer part of one.
        best = min(near, key=lambda at: (_words_cut(context, at, sought), abs(at - lead - start)))
        return best - lead
    if not 0 <= start < len(context):
        raise NqError(f"its answer is outside its paragraph, at offset {start}")
    there = context[start : start + len(text)]
    fault = "is too far from" if sought in _lowered(context) else "is not in its text, nor at"
    raise NqError(f"its answer {text!r} {fault} offset {start}, where the text has {there!r}")


def _lowered(text: str) -> str:
    """Lowercases, and makes all spaces alike, without shifting offsets."""
    lower = text.lower()
    return re.sub(r"\s", " ", lower if len(lower) == len(text) else text)


def _other_lengths(before: str) -> tuple[int, ...]:
    """Its length to other tools: in JavaScript's units, in bytes, and with other line ends."""
    wide, crlf = len(before.encode("utf-16-le")) // 2, before.count("\r\n")
    with_crlf = len(before) + before.count("\n") - crlf
    return wide, len(before.encode()), len(before) - crlf, wide - crlf, with_crlf


def _words_cut(context: str, start: int, text: str) -> int:
    """How many of its ends lie within a word."""
    edges = (start, start + len(text))
    return sum(0 < edge < len(context) and context[edge - 1 : edge + 1].isalnum() for edge in edges)
