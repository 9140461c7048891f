"""All of a page's windows as arrays, so that NumPy does in one call what Window does for each.

The windows are laid end to end, and a *place* counts along all their positions. A *pair* is a
window with one of its candidates.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nq.data._ranges import following, is_within, ranges
from nq.data.windowing.windows import Role, TokenizedPage, Window

Places = np.ndarray | slice
EVERYWHERE = slice(None)


class Pairs(NamedTuple):
    """Each is [pairs], window by window."""

    windows: np.ndarray
    candidates: np.ndarray
    firsts: np.ndarray  # places, as in Window.edges
    lasts: np.ndarray
    starts: np.ndarray  # places, as in Window.positions_in
    stops: np.ndarray


class WindowTable:
    """For windows that slide forward, or that each hold one candidate. There is at least one."""

    def __init__(self, page: TokenizedPage, windows: Sequence[Window]) -> None:
        self.page, self.windows = page, windows
        rows = [(one.start, one.end, one.before, one.after, *one.header) for one in windows]
        self._starts, self._ends, self._befores, self._afters, *header = np.array(rows).T
        self._header_starts, self._header_sizes = header[0], header[1] - header[0]
        lead, mark = self._header_sizes + self._befores, len(page.marks) // 2
        context = lead + self._afters
        self.lengths = page.max_length - page.room + self._ends - self._starts + context
        self.openings = np.cumsum(self.lengths) - self.lengths  # the place of each [CLS]
        # Added to a piece, it gives its place.
        self.offsets = self.openings + len(page.prefix) + lead + mark - self._starts

    def __reduce__(self) -> tuple:
        return WindowTable, (self.page, self.windows)  # without caches

    def by_place(self, by_window: np.ndarray) -> np.ndarray:
        """[windows] to [places]."""
        return np.repeat(by_window, self.lengths)

    def window_at(self, places: np.ndarray) -> np.ndarray:
        return self.openings.searchsorted(places, "right") - 1

    @functools.cached_property
    def text(self) -> tuple[np.ndarray, np.ndarray]:
        """The places where answers may lie, and the piece at each."""
        sizes = self._ends - self._starts
        pieces = ranges(self._starts, sizes)
        return pieces + np.repeat(self.offsets, sizes), pieces

    @functools.cached_property
    def pairs(self) -> Pairs:
        page = self.page
        if self.windows[0].candidate is None:
            firsts = np.searchsorted(self._ends, page.opens[page.offered], "right")
            counts = np.searchsorted(self._starts, page.closes[page.offered], "right") - firsts
            windows, candidates = ranges(firsts, counts), np.repeat(page.offered, counts)
            order = np.argsort(windows, kind="stable")
            windows, candidates = windows[order], candidates[order]
        else:
            candidates = np.array([one.candidate for one in self.windows])
            windows = np.arange(len(candidates))
        opens, closes = page.opens[candidates], page.closes[candidates]
        starts, ends, offsets = self._starts[windows], self._ends[windows], self.offsets[windows]
        before = starts + offsets - 1 if page.marks else self.openings[windows]
        after = ends + offsets if page.marks else before
        return Pairs(
            windows,
            candidates,
            np.where(opens >= starts, opens + offsets, before),
            np.where(closes < ends, closes + offsets, after),
            np.maximum(opens, starts) + offsets,
            np.minimum(closes + 1, ends) + offsets,
        )

    def input_ids(self) -> np.ndarray:
        """[places]"""
        page = self.page
        fixed = np.concatenate([page.prefix, page.marks, page.suffix]).astype(np.int32)
        return np.concatenate([page.ids, page.ids, fixed], dtype=np.int32).take(self._sources)

    @functools.cached_property
    def roles(self) -> np.ndarray:
        """[places]"""
        page, pieces = self.page, len(self.page.ids)
        roles = np.full(2 * pieces + page.max_length, Role.REAL | Role.SECOND_SEGMENT, np.uint8)
        roles[:pieces] |= page.word_roles.astype(np.uint8)
        roles[2 * pieces :][: page.first_segment] = Role.REAL
        roles = roles.take(self._sources)
        roles[self.pairs.firsts] |= Role.CANDIDATE_START
        roles[self.pairs.lasts] |= Role.CANDIDATE_END
        roles[self.openings] = Role.NO_ANSWER
        return roles

    @functools.cached_property
    def roles_off_tags(self) -> np.ndarray:
        """[places]: as `roles`, but a tag has none."""
        places, pieces = self.text
        roles = self.roles.copy()
        roles[places[self.page.is_tag[pieces]]] = 0
        return roles

    def room_for_spans(self, inside_candidates: bool, on_tags: bool) -> np.ndarray:
        """[places]: how many pieces a span from there can have. Below 1, none starts there."""
        starts, stops = self._starts + self.offsets, self._ends + self.offsets
        if inside_candidates:
            starts, stops = self.pairs.starts, self.pairs.stops
        order = np.argsort(starts, kind="stable")
        sizes = np.diff(starts[order], prepend=0, append=len(self.roles))
        limits = np.maximum.accumulate(np.append(0, stops[order])).repeat(sizes)
        roles = self.roles if on_tags else self.roles_off_tags
        return (limits - np.arange(len(limits))) * (roles & Role.WORD_START > 0)

    def possible_spans(
        self, width: int, room: np.ndarray, firsts: Places, on_tags: bool
    ) -> np.ndarray:
        """[width, firsts]: is there a span of whole words from place i to i + k?"""
        roles = self.roles if on_tags else self.roles_off_tags
        ends_word = following(roles & Role.WORD_END > 0, width)
        return is_within(room[firsts], width) & ends_word[:, firsts]

    @functools.cached_property
    def _sources(self) -> np.ndarray:
        """[places]: indices into the page as text, as context, then prefix, marks and suffix."""
        page, pieces, mark = self.page, len(self.page.ids), len(self.page.marks) // 2
        marks = 2 * pieces + len(page.prefix)
        parts = (
            (2 * pieces, len(page.prefix)),
            (pieces + self._header_starts, self._header_sizes),
            (pieces + self._starts - self._befores, self._befores),
            (marks, mark),
            (self._starts, self._ends - self._starts),
            (marks + mark, mark),
            (pieces + self._ends, self._afters),
            (marks + 2 * mark, len(page.suffix)),
        )
        starts, sizes = np.empty((2, len(self.windows), len(parts)), np.int64)
        for column, part in enumerate(parts):
            starts[:, column], sizes[:, column] = part
        return ranges(starts.ravel(), sizes.ravel())
