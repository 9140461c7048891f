"""The parts of a page that a report shows, with answers marked."""

import itertools
import re
from collections.abc import Sequence

from nq.data.documents.document import shown_tag
from nq.data.example import Span

# A long answer can be a table of many thousand words, so only these are kept.
_OPENING_WORDS, _WORDS_AROUND_A_MARK = 160, 30
_SPELLINGS = {"``": "\u201c", "''": "\u201d", "--": "\u2013"}
_SPACE_TO_DROP = re.compile(r"^(?:[,.;:!?)\]%\u201d]|'s)$")

Stretch = tuple[str, int]  # text, and a bit for each list of marks that covers it


def passage(
    words: Sequence[str],
    span: Span,
    marks: Sequence[Sequence[Span]],
    spelled: Sequence[str] | None = None,
) -> list[Stretch]:
    """`spelled` is a Document's `shown`. Without it, the spaces between words are a guess."""
    bits: dict[int, int] = {}
    kept = set(range(span.start, min(span.end, span.start + _OPENING_WORDS)))
    for bit, spans in enumerate(marks):
        for mark in filter(span.contains, spans):
            bits |= {index: bits.get(index, 0) | 1 << bit for index in range(*mark)}
            around = (mark.start - _WORDS_AROUND_A_MARK, mark.end + _WORDS_AROUND_A_MARK)
            kept.update(range(max(span.start, around[0]), min(span.end, around[1])))
    shown: list[Stretch] = []
    gap = ""  # what goes before the next word
    for index in sorted(kept):
        if index > span.start and index - 1 not in kept:
            shown.append((" \u2026", 0))
        if (layout := shown_tag(words[index])) is not None:
            gap = max(gap, {"\t": " | "}.get(layout, layout), key=["", " ", " | ", "\n"].index)
            continue
        word, own = _SPELLINGS.get(words[index], words[index]), bits.get(index, 0)
        is_joined = bool(_SPACE_TO_DROP.match(word))
        if spelled:
            word, is_joined = spelled[index].lstrip(), not spelled[index].startswith(" ")
        if shown and not (gap in ("", " ") and is_joined):
            shown.append((gap, own & shown[-1][1]))
        shown.append((word, own))
        gap = "" if word in ("(", "[", "\u201c") and not spelled else " "
    shown += [(" \u2026", 0)] * (span.end - 1 not in kept)
    groups = itertools.groupby(shown, key=lambda stretch: stretch[1])
    return [("".join(text for text, _ in group), own) for own, group in groups]


def plain(words: Sequence[str], spans: Sequence[Span], spelled: Sequence[str] | None = None) -> str:
    shown = (passage(words, span, [], spelled) for span in spans)
    return "; ".join("".join(text for text, _ in stretches) for stretches in shown)
