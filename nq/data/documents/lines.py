"""Joins the lines of a paragraph, and the words that were hyphenated at their ends."""

import re
from collections.abc import Container, Sequence

_WORD = re.compile(r"\w+(?:-\w+)*")
_CUT_WORD = re.compile(r"\b\w+[-\u2010\u00ad][^\S\n]*\n\s*\w+")
_HEAD = re.compile(r"(?<![\w-])([\w-]*\w)[-\u2010]$")
_GOES_ON = re.compile(r"\w[\u2013\u2014]$|https?:/?/?$")  # a dash with no space before it, or a URL
_LONGEST_WORD = 100
_CONJUNCTIONS = ("and", "or", "nor", "to", "und", "oder", "bzw", "et", "ou", "en", "och")
_INFLECTIONS = ("", "s", "e", "es", "ed", "ing", "ly")
_INFLECTION = re.compile(f"({'|'.join(_INFLECTIONS)})$")
# A last part that is no English word, and so cannot end a compound.
_ENDING = re.compile(
    r"(?!(?:ac|mo|na|op|sec|sta|ses|ver)[st]ion)[a-z]{0,3}[st]ion(s|al|ally)?"
    r"|[^aeiouy]?(ings?|ly|ments?|ness|i?ty|i?ties|ous|ives?|ances?|ences?|ures?|ical|ally|ize)"
    r"|[ai]?ble|ful"
)
# As in Dutch-built, Unix-like and Paris-based
_AFTER_NAME = re.compile(r".*(ed|ing)|born|built|made|like|style|free|wide|only|specific|side|type")


def vocabulary_of(text: str) -> set[str]:
    """A text's words in lower case, but not the halves of those that a line's end cuts."""
    return set(_WORD.findall(_CUT_WORD.sub(" ", text).lower().replace("\u2010", "-")))


def join_lines(lines: Sequence[str], vocabulary: Container[str]) -> str:
    """Between two words the line break stays, since in Chinese and Japanese it is no space."""
    parts: list[str] = []
    for line in filter(None, map(str.strip, lines)):
        if parts:
            parts[-1] = _before(line, parts[-1], vocabulary)
        parts.append(line)
    return "".join(parts)


def _before(following: str, line: str, vocabulary: Container[str]) -> str:
    """The line, with the end that joins it to the following one."""
    if line.endswith("\u00ad"):
        return line[:-1]
    if _GOES_ON.search(line[-_LONGEST_WORD:]):
        return line
    head, tail = _HEAD.search(line[-_LONGEST_WORD:]), _WORD.match(following)
    if not (head and tail):
        return line + "\n"
    if _is_one_word(head[1], tail[0], vocabulary):
        return line[:-1]
    return line + "\n" if tail[0] in _CONJUNCTIONS else line  # pre- and post-war


def _is_one_word(head: str, tail: str, vocabulary: Container[str]) -> bool:
    """The document's own spelling decides. In doubt the hyphen stays, and no word is lost."""
    if f"{head}-{tail}".lower() in vocabulary or head[-1].isdecimal() or tail[0].isdecimal():
        return False
    if (head + tail).lower() in vocabulary:
        return True
    stem = _INFLECTION.sub("", head + tail).lower()
    if len(stem) > len(head) + 1 and any(stem + ending in vocabulary for ending in _INFLECTIONS):
        return True
    if not ((head + tail).isalpha() and tail.islower()) or tail in _CONJUNCTIONS:
        return False
    is_name = head.istitle() and len(head) > 4 and head.lower() not in vocabulary
    return bool(_ENDING.fullmatch(tail)) or (is_name and not _AFTER_NAME.fullmatch(tail))
