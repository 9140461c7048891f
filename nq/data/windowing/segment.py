"""Ways to cut a page into windows."""

import abc
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from nq.config.parts import Count, Part, affects_prediction, configurable
from nq.data.example import Candidates
from nq.data.windowing.windows import TokenizedPage, Window

MARKS = ("<*>", "</*>")


class Segmenter(Part, abc.ABC):
    ONE_CANDIDATE_A_WINDOW: ClassVar[bool] = False

    def added_tokens(self) -> tuple[str, ...]:
        """MARKS, if they enclose each window's text."""
        return ()

    def strides(self) -> dict[str, int]:
        """Each stride in use, by the macro that sets it."""
        return {}

    def offers(self, candidates: Candidates, training: bool) -> np.ndarray:
        """[candidates]: which can be answers."""
        return np.ones(len(candidates), bool)

    @abc.abstractmethod
    def windows(self, page: TokenizedPage, training: bool) -> Iterator[Window]: ...


@configurable
class SlidingWindows(Segmenter):
    stride: Count = 256
    predict_stride: Count | None = affects_prediction(None)  # None: as in training
    marks: bool = False  # A long answer that overruns the window then begins or ends on a mark.

    def added_tokens(self) -> tuple[str, ...]:
        return MARKS if self.marks else ()

    def strides(self) -> dict[str, int]:
        return {"STRIDE": self.stride, "PREDICT_STRIDE": self.predict_stride or self.stride}

    def windows(self, page: TokenizedPage, training: bool) -> Iterator[Window]:
        stride = self.strides()["STRIDE" if training else "PREDICT_STRIDE"]
        for start, end in _slide(0, len(page.ids), page.room, stride):
            yield Window(page, start, end)


@configurable
class CandidateWindows(Segmenter):
    """One window a candidate."""

    nested: bool = True  # False offers top-level candidates only.
    split: bool = False  # A long candidate gets several windows; otherwise it is truncated.
    split_parents: bool = True  # False truncates a table or list, whose rows have windows.
    neighbours: bool = False  # A short one is put between marks, with the text around it.
    stride: Count = 256
    predict_stride: Count | None = affects_prediction(None)
    predict_first: Count | None = affects_prediction(None)  # Read only the first N candidates.

    ONE_CANDIDATE_A_WINDOW = True

    def added_tokens(self) -> tuple[str, ...]:
        return MARKS if self.neighbours else ()

    def strides(self) -> dict[str, int]:
        strides = {"STRIDE": self.stride, "PREDICT_STRIDE": self.predict_stride or self.stride}
        return strides if self.split else {}

    def offers(self, candidates: Candidates, training: bool) -> np.ndarray:
        offered = candidates.top_level | self.nested
        if self.predict_first and not training:
            offered &= np.cumsum(offered) <= self.predict_first
        return offered

    def windows(self, page: TokenizedPage, training: bool) -> Iterator[Window]:
        stride = self.strides().get("STRIDE" if training else "PREDICT_STRIDE", page.room)
        for candidate, is_split in zip(page.offered.tolist(), self._splits(page), strict=True):
            for start, end in _slide(*page.extent(candidate), page.room, stride):
                spare = page.room - (end - start) if self.neighbours else 0
                # Half on each side; what one side cannot take goes to the other.
                before = min(start, max(spare // 2, spare - (len(page.ids) - end)))
                after = min(len(page.ids) - end, spare - before)
                yield Window(page, start, end, candidate, before, after)
                if not is_split:
                    break

    def _splits(self, page: TokenizedPage) -> np.ndarray:
        """[page.offered]"""
        candidates = page.example.candidates
        is_parent = np.append(candidates.starts[1:] < candidates.ends[:-1], False)
        return self.split & (self.split_parents | ~is_parent[page.offered])


def _slide(start: int, end: int, room: int, stride: int) -> Iterator[tuple[int, int]]:
    for first in range(start, end, stride):
        yield first, min(end, first + room)
        if first + room >= end:
            return
