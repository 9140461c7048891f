"""Which of a page's words the model sees, and which markers are put among them."""

import abc
import collections
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from nq.config.parts import Count, Part, affects_prediction, configurable, new_setting
from nq.data.documents.outline import Outline
from nq.data.example import Candidates, Example, Span
from nq.data.words import TAG, ranges

_TAG_NAMES = ("Dd", "Dl", "Dt", "H1", "H2", "H3", "Li", "Ol", "P", "Table", "Td", "Th", "Tr", "Ul")
_TAGS = (*(f"<{name}>" for name in _TAG_NAMES), *(f"</{name}>" for name in _TAG_NAMES))

SHORT_ROW = 100  # words, with their tags
_Insertion = tuple[int, Span, str]  # before this word: these words of the page, and this mark


class Marker(NamedTuple):
    """A token added to the vocabulary. It is not a str, so page text is never taken for one."""

    token: str


class Marked(NamedTuple):
    tokens: Sequence[str | Marker]
    words: np.ndarray  # [tokens], ascending; a marker has the index of the next word
    shown: np.ndarray  # [candidates], which can be answers


class Headed(Marked):
    """With some of the page's words repeated, as headings. It still unpacks as three values."""

    is_added: np.ndarray | None = None  # [tokens]
    leads: np.ndarray | None = None  # [candidates, 2], the tokens to show before each


class Markup(Part, abc.ABC):
    @abc.abstractmethod
    def added_tokens(self) -> tuple[str, ...]:
        """The tokens that the vocabulary must gain, in a fixed order."""

    @abc.abstractmethod
    def spell(self, word: str) -> str | Marker:
        """What is tokenized in place of a word. An empty string hides it."""

    def inserted_tokens(self) -> tuple[str, ...]:
        """The added tokens that replace no word, and so cannot start or end a short answer."""
        return ()

    def question_words(self, question: str) -> list[str]:
        return question.split()

    def mark(self, example: Example, training: bool) -> Marked:
        start, end = example.visible
        tokens = example.words[start:end]
        return Marked(tokens, np.arange(start, end), np.ones(len(example.candidates), bool))


@configurable
class TagTokens(Markup):
    """Keeps each tag as one token."""

    numbered: bool = False  # the first eleven <P> and <Table> become <P0>, <P1>, ...

    _WHOLE = ("Td_colspan", "Th_colspan", "``", "''", "--", *_TAGS)
    _NUMBERED = tuple(f"<{name}{number}>" for name in ("P", "Table") for number in range(11))

    def added_tokens(self) -> tuple[str, ...]:
        return self._WHOLE + (self._NUMBERED if self.numbered else ())

    def spell(self, word: str) -> str | Marker:
        if tag := TAG.fullmatch(word):
            slash, name, attributes = tag.groups()
            spans_columns = "colspan" in (attributes or "")
            token = f"{name}_colspan" if spans_columns else f"<{slash}{name}>"
            return Marker(token) if token in self._WHOLE else word
        return Marker(word) if word in ("``", "''", "--") else word

    def mark(self, example: Example, training: bool) -> Marked:
        marked = super().mark(example, training)
        if not self.numbered:
            return marked
        (start, end), tokens = example.visible, list(marked.tokens)
        for name in ("P", "Table"):
            # Counted from the top of the page, so that a crop does not change the numbers.
            found = [index for index, word in enumerate(example.words) if word == f"<{name}>"]
            for number, index in enumerate(found[:11]):
                if start <= index < end:
                    tokens[index - start] = Marker(f"<{name}{number}>")
        return marked._replace(tokens=tokens)


@configurable
class SimplifiedTags(Markup):
    """Keeps some tags as one token each, without attributes. All others share one token."""

    tags: tuple[str, ...] = _TAGS
    hidden: tuple[str, ...] = new_setting(())  # tags that get no piece

    def added_tokens(self) -> tuple[str, ...]:
        return (*self.tags, "<other>")

    def spell(self, word: str) -> str | Marker:
        if tag := TAG.fullmatch(word):
            token = f"<{tag[1]}{tag[2]}>"
            if token in self.hidden:
                return ""
            return Marker(token if token in self.tags else "<other>")
        return word


@configurable
class PlainText(Markup):
    """Prose, for a model that has never seen NQ. Tables and lists get punctuation for tags."""

    question_mark: bool = False

    SPELLINGS: ClassVar[dict[str, str]] = {
        "``": '"',
        "''": '"',
        **dict.fromkeys(("</Th>", "</Dt>"), ":"),
        **dict.fromkeys(("</Td>", "</Li>", "</Dd>"), ";"),
    }

    def added_tokens(self) -> tuple[str, ...]:
        return ()

    def spell(self, word: str) -> str:
        return self.SPELLINGS.get(word, "" if TAG.fullmatch(word) else word)

    def question_words(self, question: str) -> list[str]:
        words = question.rstrip("? ").split()
        return [*words, "?"] if self.question_mark else words


@configurable
class ContextMarkers(Markup):
    """Shows the first top-level candidates without tags, each after its index and its kind."""

    max_contexts: Count = 48
    predict_max_contexts: Count | None = affects_prediction(None)  # None: as in training
    numbers: Count = 50  # later candidates share the last number

    _KINDS = ("ContextId", "Paragraph", "Table", "List")

    def added_tokens(self) -> tuple[str, ...]:
        return tuple(f"[{kind}={number}]" for kind in self._KINDS for number in range(self.numbers))

    def inserted_tokens(self) -> tuple[str, ...]:
        return self.added_tokens()

    def spell(self, word: str) -> str:
        return "" if TAG.fullmatch(word) else word

    def mark(self, example: Example, training: bool) -> Marked:
        candidates, visible = example.candidates, example.visible
        limit = self.max_contexts if training else self.predict_max_contexts or self.max_contexts
        top_level = np.flatnonzero(candidates.top_level)
        in_order = top_level[np.argsort(candidates.starts[top_level], kind="stable")]
        shown = np.zeros(len(candidates), bool)
        tokens: list[str | Marker] = []
        words: list[int] = []
        counts: collections.Counter[str] = collections.Counter()
        for index in in_order[:limit]:
            start, end = candidates.span(index)
            if words and start <= words[-1]:  # It overlaps the one before.
                continue
            shown[index] = True
            for kind in ("ContextId", self._kind(example.tag(index))):
                if visible.start <= start < visible.end:
                    tokens.append(Marker(f"[{kind}={min(counts[kind], self.numbers - 1)}]"))
                    words.append(start)
                counts[kind] += 1
            start, end = max(start, visible.start), min(end, visible.end)
            tokens += example.words[start:end]
            words += range(start, end)
        return Marked(tokens, np.array(words, np.int64), shown)

    @staticmethod
    def _kind(tag: str) -> str:
        if tag.startswith(("<Table", "<Tr")):
            return "Table"
        return "List" if tag.startswith(("<Ul", "<Ol", "<Dl", "<Li", "<Dd", "<Dt")) else "Paragraph"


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
        marked = Headed(tokens, owners, _shown(words, candidates, outline))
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
    for row in outline.rows.values():
        if row.group:
            yield row.span.start, row.group.cells[0].text, ":"
        for cell in row.cells:
            if cell.is_filled and (headings := row.column_headings(cell)):
                upper, lowest = headings[0], headings[-1]
                # A heading that spans both header rows stands in each.
                if words[slice(*upper)] != words[slice(*lowest)]:
                    yield cell.text.start - 1, upper, ","
                yield cell.text.start - 1, lowest, ":"


def _shown(words: Sequence[str], candidates: Candidates, outline: Outline) -> np.ndarray:
    """Not a row of headings, nor what is in the cells of a short row, which is read whole."""
    rows = list(outline.rows.values())  # in page order
    is_heading = np.isin(candidates.starts, [row.span.start for row in rows if row.is_heading])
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
