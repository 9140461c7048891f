"""Which of a page's words the model sees, and which markers are put among them."""

import abc
import collections
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from nq.config.parts import Count, Part, affects_prediction, configurable, new_setting
from nq.data.documents.outline import Outline
from nq.data.example import Candidates, Example, Span
from nq.data.windowing.tokenizers import UNKNOWN
from nq.data.words import TAG, ranges

_TAG_NAMES = ("Dd", "Dl", "Dt", "H1", "H2", "H3", "Li", "Ol", "P", "Table", "Td", "Th", "Tr", "Ul")
_TAGS = (*(f"<{name}>" for name in _TAG_NAMES), *(f"</{name}>" for name in _TAG_NAMES))

BRACKETED = re.compile(r"\[[^ ]*\]")
BREAK_TAGS = (r"(^|\s)<", r"\1< ")  # A question may be about a tag, which must not be hidden.
EMPTY_CONTEXT = ("[ContextId=-1]", "[NoLongAnswer]")
JOINT_KINDS = {
    "<P>": "Paragraph",
    "<Table>": "Table",
    "<Ul>": "List",
    "<Ol>": "List",
    "<Dl>": "List",
}

SHORT_ROW = 100  # words, with their tags
_Insertion = tuple[int, Span, str]  # before this word: these words of the page, and this mark


class Marker(NamedTuple):
    """A token added to the vocabulary. It is not a str, so page text is never taken for one."""

    token: str


Spelling = str | Marker | list[str | Marker]


class Marked(NamedTuple):
    tokens: Sequence[str | Marker]
    words: np.ndarray  # [tokens], ascending; a marker has the index of the next word
    shown: np.ndarray  # [candidates], which can be answers


class Headed(Marked):
    """With added tokens, such as repeated headings. It still unpacks as three values."""

    is_added: np.ndarray | None = None  # [tokens]
    leads: np.ndarray | None = None  # [candidates, 2], the tokens to show before each


class Markup(Part, abc.ABC):
    READS_AS_WRITTEN: ClassVar[bool] = False  # an Example's `written`, in place of its words

    @abc.abstractmethod
    def added_tokens(self) -> tuple[str, ...]:
        """The tokens that the vocabulary must gain, in a fixed order."""

    @abc.abstractmethod
    def spell(self, word: str) -> Spelling:
        """What is tokenized in place of a word. An empty string hides it."""

    def inserted_tokens(self) -> tuple[str, ...]:
        """The added tokens that replace no word, and so cannot start or end a short answer."""
        return ()

    def named_tokens(self) -> tuple[str, ...]:
        """The added tokens that a vocabulary may list already, and that then keep their ids."""
        return ()

    @property
    def keeps_question_mark(self) -> bool:
        """The one that a question in NQ's formats may have."""
        return False

    @property
    def keeps_question_end(self) -> bool:
        """Whether a long question loses its start, and not its end."""
        return False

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
    # True cuts each token out of any word, in any case, and leaves the rest to the tokenizer, as
    # the 2nd place did. <Td_colspan="2"> is then seven pieces.
    inside_words: bool = new_setting(False)

    _WHOLE = ("Td_colspan", "Th_colspan", "``", "''", "--", *_TAGS)
    _NUMBERED = tuple(f"<{name}{number}>" for name in ("P", "Table") for number in range(11))

    def added_tokens(self) -> tuple[str, ...]:
        return self._WHOLE + (self._NUMBERED if self.numbered else ())

    @property
    def keeps_question_mark(self) -> bool:
        return self.inside_words

    def spell(self, word: str) -> Spelling:
        if self.inside_words:
            return _cut_out(word, self.added_tokens())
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


def _cut_out(word: str, tokens: tuple[str, ...]) -> Spelling:
    pattern, markers = _finder_of(tokens)
    if len(parts := pattern.split(word)) == 1:
        return word
    return [markers[part.lower()] if odd % 2 else part for odd, part in enumerate(parts) if part]


@functools.cache
def _finder_of(tokens: tuple[str, ...]) -> tuple[re.Pattern, dict[str, Marker]]:
    pattern = re.compile(f"({'|'.join(map(re.escape, tokens))})", re.IGNORECASE | re.ASCII)
    return pattern, {token.lower(): Marker(token) for token in tokens}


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
class WrittenText(PlainText):
    """A context and its question character for character, as `transformers` gives them to a reader.

    NQ's pages and whole documents have lost their spacing, and are read as by PlainText.
    """

    leading_space: bool = False  # for a byte-level checkpoint with `add_prefix_space`

    READS_AS_WRITTEN = True


@configurable
class ContextMarkers(Markup):
    """Shows the first top-level candidates without tags, each after its index and its kind."""

    max_contexts: Count = 48
    predict_max_contexts: Count | None = affects_prediction(None)  # None: as in training
    numbers: Count = 50  # later candidates share the last number
    # True follows Google's code. The question starts with [Q]. An empty context comes first, and
    # counts in the limit. Candidates without text are left out, ids are indices among all
    # candidates, and kinds count from 1. Any "[word]" is one piece, or unknown.
    bert_joint: bool = new_setting(False)

    _KINDS = ("ContextId", "Paragraph", "Table", "List")

    def added_tokens(self) -> tuple[str, ...]:
        if not self.bert_joint:
            return tuple(f"[{kind}={n}]" for kind in self._KINDS for n in range(self.numbers))
        kinds = (f"[{kind}={n + 1}]" for kind in self._KINDS[1:] for n in range(self.numbers))
        ids = (f"[ContextId={index}]" for index in range(self.numbers + 1))
        return (UNKNOWN, "[Q]", *EMPTY_CONTEXT, *kinds, *ids)

    def inserted_tokens(self) -> tuple[str, ...]:
        return () if self.bert_joint else self.added_tokens()  # Its ids may be a word's too.

    def named_tokens(self) -> tuple[str, ...]:
        return self.added_tokens() if self.bert_joint else ()

    @property
    def keeps_question_mark(self) -> bool:
        return self.bert_joint

    @property
    def keeps_question_end(self) -> bool:
        return self.bert_joint

    def question_words(self, question: str) -> list[str]:
        if not self.bert_joint:
            return question.split()
        return ["[Q]", *re.sub(*BREAK_TAGS, question).split()]

    def spell(self, word: str) -> str | Marker:
        if self.bert_joint and BRACKETED.fullmatch(word):
            return Marker(word)
        return "" if TAG.fullmatch(word) else word

    def most_shown(self, training: bool) -> int:
        limit = self.max_contexts if training else self.predict_max_contexts or self.max_contexts
        return limit - 1 if self.bert_joint else limit

    def mark(self, example: Example, training: bool) -> Marked:
        candidates, visible = example.candidates, example.visible
        shown = np.zeros(len(candidates), bool)
        tokens: list[str | Marker] = []
        words: list[int] = []
        counts: collections.Counter[str] = collections.Counter()
        for index in itertools.islice(self._contexts(example), self.most_shown(training)):
            start, end = candidates.span(index)
            if words and start <= words[-1]:  # It overlaps the one before.
                continue
            shown[index], kind = True, self._kind(example.tag(index))
            if self.bert_joint:
                numbers = index, min(counts[kind] + 1, self.numbers)
            else:
                numbers = min(counts.total(), self.numbers - 1), min(counts[kind], self.numbers - 1)
            counts[kind] += 1
            if visible.start <= start < visible.end:
                tokens += [Marker(f"[ContextId={numbers[0]}]"), Marker(f"[{kind}={numbers[1]}]")]
                words += [start, start]
            start, end = max(start, visible.start), min(end, visible.end)
            tokens += example.words[start:end]
            words += range(start, end)
        if not self.bert_joint:
            return Marked(tokens, np.array(words, np.int64), shown)
        tokens = [*map(Marker, EMPTY_CONTEXT), *tokens]
        marked = Headed(tokens, np.array([visible.start, visible.start, *words], np.int64), shown)
        marked.is_added = np.array([isinstance(token, Marker) for token in tokens])
        return marked

    def _contexts(self, example: Example) -> Iterator[int]:
        """The top-level candidates that may be shown, in page order."""
        candidates = example.candidates
        top_level = np.flatnonzero(candidates.top_level)
        for index in top_level[np.argsort(candidates.starts[top_level], kind="stable")].tolist():
            words = example.words[slice(*candidates.span(index))] if self.bert_joint else None
            if words is None or any(word.strip() and not TAG.fullmatch(word) for word in words):
                yield index

    def _kind(self, tag: str) -> str:
        if self.bert_joint:
            return JOINT_KINDS.get(tag, "Other")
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
    header_rows: Count = new_setting(2)  # Of a taller header, only the lowest rows name a cell.

    def mark(self, example: Example, training: bool) -> Marked:
        words, candidates = list(example.words), example.candidates
        outline = Outline(words)
        found = list(_leads(words, candidates, outline))
        found += _cell_headings(words, outline, self.header_rows)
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


def _cell_headings(words: list[str], outline: Outline, header_rows: int) -> Iterator[_Insertion]:
    for row in outline.rows.values():
        if row.groups:
            yield row.span.start, row.groups[-1].cells[0].text, ":"
        for cell in row.cells:
            if cell.is_filled and (headings := row.column_headings(cell, header_rows)):
                for upper, lower in itertools.pairwise(headings):
                    if words[slice(*upper)] != words[slice(*lower)]:  # or it spans both rows
                        yield cell.text.start - 1, upper, ","
                yield cell.text.start - 1, headings[-1], ":"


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
