"""When two spellings of an answer mean the same."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from nq.data.example import Span

BETWEEN_NUMBERS = "|"  # 1-0 is not 10.
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+(\.\d+)?")
_EXPONENT = re.compile("(?<=[0-9])(?=[⁰¹²³⁴⁵⁶⁷⁸⁹₀-₉½¼¾])")
_ACCENTS = re.compile("[\u0300-\u036f]")  # Other marks, as in Hindi, are letters of their own.
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
# What stands before a number as its sign or decimal point. After another number it is a range.
_NUMBER_SIGN = re.compile(r"(?:(?<![0-9])\s|[(\[=])(?:([-\u2212\u2013])[$£€¥]?|(\.))$")
# What makes another name of a word: C++, F#, and for a single letter A- or A*
_NAME_SIGN = re.compile(r"\+\+|[+#♯♭](?!\w)")
_GRADE_SIGN = re.compile(r"[-\u2212\u2013*](?![\w-])")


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
    signs: set[tuple[int, str]]

    @classmethod
    def of(cls, shown: Sequence[str], span: Span) -> "Form":
        """`shown` has each word with any space before it. Signs beside the span count."""
        form, place, last, between = cls(set(), set(), set()), 0, "", ""
        for index in range(*span):
            if not (word := key(shown[index].lstrip())):
                between += shown[index]
                continue
            form.starts.add(place)
            is_after_initial = len(last) == 1 and between.startswith(".")
            is_spaced = " " in between + shown[index] and not is_after_initial
            if is_spaced and last[-1:].isalpha() and word[0].isalpha():
                form.spaces.add(place)
            if sign := _sign(shown, index):
                form.signs.add((place, sign))
            place, last, between = place + len(word), word, ""
        return form

    def agrees_with(self, other: "Form") -> bool:
        """So "e-mail" is "email", but "not able" is not "notable", nor -5 or C++ their 5 or C."""
        is_split_alike = self.spaces <= other.starts and other.spaces <= self.starts
        return is_split_alike and self.signs == other.signs


def _sign(shown: Sequence[str], index: int) -> str | None:
    word = shown[index].lstrip()
    if word[0].isdigit():
        before = "".join(shown[max(0, index - 3) : index]) + shown[index].removesuffix(word)
        found = _NUMBER_SIGN.search(before)
        return found and ("-" if found[1] else ".")
    after = "".join(shown[index + 1 : index + 4])
    found = _NAME_SIGN.match(after) or (_GRADE_SIGN.match(after) if len(word) == 1 else None)
    return found and found[0].replace("\u2212", "-").replace("\u2013", "-")
