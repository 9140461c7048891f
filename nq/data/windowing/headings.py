"""A markup that gives each cell, row and paragraph the headings that a person would see."""

from collections.abc import Iterator, Sequence

import numpy as np

from nq.config.parts import Count, configurable
from nq.data._outline import Outline
from nq.data._ranges import ranges
from nq.data.example import Candidates, Example, Span
from nq.data.windowing.markup import Marked, PlainText, _Headed

SHORT_ROW = 100  # words, with their tags
_Insertion = tuple[int, Span, str]  # before this word: these words of the page, and this mark


@configurable
class HeadedText(PlainText):
    """As PlainText, but a row reads "Name: Ann; Party: Green;", and a passage follows its lead.

    The lead is the section's heading. That of a table or list also has the page's title, and any
    caption. A row's window starts with it if CandidateWindows.header leaves room. What is repeated
    cannot be an answer, so positions stay the page's own.
    """

    max_heading_words: Count = 12

    def mark(self, example: Example, training: bool) -> Marked:
        words, candidates = list(example.words), example.candidates
        outline = Outline(words)
        found = [*_leads(words, candidates, outline), *_cell_headings(words, outline)]
        places, added = [], []
        for place, (start, end), mark in found:
            heading = [*words[start : min(end, start + self.max_heading_words)], mark]
            added += heading
            places += [place] * len(heading)
        owners = np.concatenate([places, np.arange(len(words))]).astype(np.int64)
        order = np.argsort(owners, kind="stable")
        order = order[slice(*owners[order].searchsorted(example.visible))]
        tokens = list(map((added + words).__getitem__, order.tolist()))
        owners, is_added = owners[order], order < len(added)
        marked = _Headed(tokens, owners, _shown(words, candidates, outline))
        marked.is_added = is_added
        marked.leads = _lead_tokens(words, candidates, outline, owners, is_added)
        return marked


def _leads(words: list[str], candidates: Candidates, outline: Outline) -> Iterator[_Insertion]:
    """One title would lend its subject to any paragraph, so only one of several leads those."""
    has_several = words.count("<H1>") > 1
    for start in candidates.starts[candidates.top_level].tolist():
        title = outline.title(start) if has_several or words[start] != "<P>" else None
        for heading in (title, outline.section(start)):
            if heading and heading.start < heading.end:
                yield start, heading, "."


def _cell_headings(words: list[str], outline: Outline) -> Iterator[_Insertion]:
    for row in outline.rows:
        if row.group:
            yield row.span.start, row.group.cells[0].text, ":"
        for cell in (one for one in row.cells if one.is_filled):
            if headings := row.column_headings(cell):
                upper, lowest = headings[0], headings[-1]
                # A heading that spans both header rows stands in each.
                if words[slice(*upper)] != words[slice(*lowest)]:
                    yield cell.text.start - 1, upper, ","
                yield cell.text.start - 1, lowest, ":"


def _shown(words: Sequence[str], candidates: Candidates, outline: Outline) -> np.ndarray:
    """Not a row of headings, nor what is in the cells of a short row, which is read whole."""
    rows = sorted(outline.rows, key=lambda row: row.span)
    is_heading = np.isin(candidates.starts, [r.span.start for r in rows if r.is_heading])
    starts, ends = np.array([row.span for row in rows], np.int64).reshape(-1, 2).T
    is_innermost = np.append(starts[1:] >= ends[:-1], True)[: len(starts)]
    kept = is_innermost & (ends - starts <= SHORT_ROW) & np.isin(starts, candidates.starts)
    is_inside = np.zeros(len(words), bool)
    is_inside[ranges(starts[kept] + 1, ends[kept] - starts[kept] - 1)] = True
    return candidates.top_level | ~(is_heading | is_inside[candidates.starts])


def _lead_tokens(
    words: list[str],
    candidates: Candidates,
    outline: Outline,
    owners: np.ndarray,
    is_added: np.ndarray,
) -> np.ndarray:
    """[candidates, 2]: the range of the tokens that lead each. A definition's lead is its term."""
    leads, lead, term = np.zeros((len(candidates), 2), np.int64), (0, 0), None
    own = np.append(np.flatnonzero(~is_added), len(owners))  # the token of each word in view
    first = int(owners[0]) if len(owners) else 0
    spans = zip(candidates.starts.tolist(), candidates.ends.tolist(), strict=True)
    for index, (start, end) in enumerate(spans):
        if candidates.top_level[index]:
            table, term = outline.tables.get(start), None
            if table and table.caption_end > start:
                stop = owners.searchsorted(table.caption_end)
            else:
                stop = own[min(max(0, start - first), len(own) - 1)]
            lead = (int(owners.searchsorted(start)), int(stop))
        elif words[start] == "<Dt>":
            term = owners.searchsorted((start, end))
        leads[index] = term if term is not None and words[start] == "<Dd>" else lead
    return leads
