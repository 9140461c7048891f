"""When two spellings of an answer mean the same."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nq.data.example import Span

BETWEEN_NUMBERS = "|"  # 1-0 is not 10.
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


@functools.lru_cache(maxsize=1 << 16)
def key(word: str) -> str:
    """What is left to compare, without case and accents. It is empty for punctuation."""
    if _THOUSANDS.fullmatch(word):
        return word.replace(",", "")
    if not any(map(str.isalnum, word)):
        return ""
    plain = unicodedata.normalize("NFKD", _EXPONENT.sub(BETWEEN_NUMBERS, word)).casefold()
    return re.sub("['\u2019_]", "", _ACCENTS.sub("", plain)).replace("\u2044", BETWEEN_NUMBERS)


def shortest_number(word: str) -> str | None:
    """As a spreadsheet saves it: 3.50 is 3.5, 1,850.0 is 1850, and 007 is 7. None for no number."""
    if not _NUMBER.fullmatch(digits := key(word)):
        return None
    whole, _, decimals = digits.partition(".")
    return f"{whole.lstrip('0') or 0}.{decimals}".rstrip("0").rstrip(".")


class Form(NamedTuple):
    """What the keys of some words leave out. Places count along the joined keys."""

    starts: set[int]  # of the words
    spaces: set[int]  # between two words of letters
    signs: set[tuple[int, str]]  # also those that may be hyphens or the like
    sure_signs: set[tuple[int, str]]

    @classmethod
    def of(cls, shown: Sequence[str], span: Span) -> "Form":
        """`shown` has each word with any space before it. Signs beside the span count."""
        form, place, last, between = cls(set(), set(), set(), set()), 0, "", ""
        for index in range(*span):
            if not (word := key(shown[index].lstrip())):
                between += shown[index]
                continue
            form.starts.add(place)
            is_after_initial = len(last) == 1 and between.startswith(".")
            is_spaced = " " in between + shown[index] and not is_after_initial
            if is_spaced and last[-1:].isalpha() and word[0].isalpha():
                form.spaces.add(place)
            for sign, is_sure in _signs(shown, index):
                form.signs.add((place, sign))
                if is_sure:
                    form.sure_signs.add((place, sign))
            place, last, between = place + len(word), word, ""
        return form

    def agrees_with(self, other: "Form") -> bool:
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
    elif found := _AFTER.match(
        after := "".join(shown[index + 1 : index + 4]).translate(_MINUS_SIGNS)
    ):
        yield found[0], bool(_SURE_AFTER.match(word + after))
