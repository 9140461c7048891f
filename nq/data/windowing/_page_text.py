"""A page's own pieces, which no question changes, and the candidates nearest to a question."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from nq.data._lexical import LexicalIndex
from nq.data.example import Candidates
from nq.data.windowing.markup import Marked, Marker, _Headed
from nq.data.words import TAG

PARENT_TOKENS = 200  # of a table or list are indexed, since a window shows only its start
LEAD_TOKENS = 32


@dataclasses.dataclass(frozen=True, eq=False)
class PageText:
    marked: Marked
    candidates: Candidates
    ids: np.ndarray  # [pieces]
    counts: np.ndarray  # [tokens], the pieces of each
    token_is_tag: np.ndarray
    _indexes: dict[bytes, LexicalIndex] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def words(self) -> np.ndarray:
        """[pieces]"""
        return np.repeat(self.marked.words, self.counts)

    @functools.cached_property
    def is_tag(self) -> np.ndarray:
        """[pieces]"""
        return np.repeat(self.token_is_tag, self.counts)

    @functools.cached_property
    def is_added(self) -> np.ndarray | bool:
        """[pieces]: those of a repeated heading."""
        added = self.marked.is_added if isinstance(self.marked, _Headed) else None
        return False if added is None else np.repeat(added, self.counts)

    @functools.cached_property
    def leads(self) -> np.ndarray | None:
        """[candidates, 2], in pieces."""
        leads = self.marked.leads if isinstance(self.marked, _Headed) else None
        return None if leads is None else np.append(0, np.cumsum(self.counts))[leads]

    def nearest(self, question: str, offered: np.ndarray, count: int) -> np.ndarray:
        """That many of the offered candidates, in page order."""
        if (key := offered.tobytes()) not in self._indexes:
            self._indexes[key] = LexicalIndex(passages(self.marked, self.candidates, offered))
        return np.sort(offered[self._indexes[key].nearest(question, count)])


def passages(marked: Marked, candidates: Candidates, chosen: np.ndarray) -> Iterator[list[str]]:
    """The words that each candidate is found by: its own, and those of its headings."""
    firsts, stops = (marked.words.searchsorted(one) for one in (candidates.starts, candidates.ends))
    # Whether the next of those chosen lies inside.
    is_parent = np.append(candidates.starts[chosen][1:] < candidates.ends[chosen][:-1], False)
    leads = marked.leads if isinstance(marked, _Headed) else None
    tokens = _as_text(marked.tokens)
    for index, is_cut in zip(chosen.tolist(), is_parent.tolist(), strict=False):
        first, stop = int(firsts[index]), int(stops[index])
        top, bottom = (0, 0) if leads is None else leads[index].tolist()
        lead = tokens[top : min(bottom, first, top + LEAD_TOKENS)]
        yield lead + tokens[first : min(stop, first + PARENT_TOKENS) if is_cut else stop]


def _as_text(tokens: Sequence[str | Marker]) -> list[str]:
    return [
        "" if isinstance(one, Marker) or (one[:1] == "<" and TAG.fullmatch(one)) else one
        for one in tokens
    ]
