"""Markup, tokenizer and segmenter put together: an Example to its windows."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Literal

import cachetools
import numpy as np
import regex
from wcwidth import wcswidth

from nq.config.parts import is_user_defined
from nq.data.documents.bm25 import LexicalIndex, has_id
from nq.data.example import Candidates, Example, Span, own_text
from nq.data.windowing.markup import (
    Headed,
    Marked,
    Marker,
    Markup,
    WrittenText,
)
from nq.data.windowing.pieces import PieceCache
from nq.data.windowing.segment import Segmenter
from nq.data.windowing.tokenizers import UNKNOWN, Vocabulary
from nq.data.windowing.windows import TokenizedPage, Window
from nq.data.windowing.written import WrittenPieces, split_written
from nq.data.words import TAG, Words

PARENT_TOKENS = 200  # of a table or list are indexed, since a window shows only its start
LEAD_TOKENS = 32  # of the headings above a candidate are indexed with it

CANNOT_READ = "the model cannot read the script that the question is written in"

_FOREIGN_WORD = regex.compile(r"[[\p{L}\p{M}]--[\p{Latin}\p{Inherited}]]+", regex.VERSION1)
_LATIN_LETTER = regex.compile(r"\p{Latin}")
_SPELLED_OUT = 0.8  # pieces a letter
_MOSTLY_UNKNOWN = 0.15  # of the pieces
_KEPT_PIECES = 4_000_000  # of the pages that were asked about last
# How a model was given its questions in training, and so must be given them. "unrecorded" is a
# model of nq 0.2.0 or earlier: own questions in lower case, any question mark after a space, and
# all text through WordPiece.folds.
QuestionForm = Literal["written", "lower_case", "unrecorded"]


@dataclasses.dataclass(frozen=True, eq=False)
class Windowing:
    vocabulary: Vocabulary
    markup: Markup
    segmenter: Segmenter
    max_length: int
    max_question_length: int
    max_title_length: int = 0
    question_form: QuestionForm = "written"
    prediction_length: int | None = None  # None: max_length
    whole_words: bool = True  # in prediction

    def __reduce__(self) -> tuple:
        fields = dataclasses.fields(self)
        return Windowing, tuple(getattr(self, field.name) for field in fields)  # without caches

    def page(
        self, example: Example, training: bool, only: Sequence[Span] | None = None
    ) -> TokenizedPage:
        return self.pages([example], training, [only])[0]

    def pages(
        self,
        examples: Sequence[Example],
        training: bool,
        only: Sequence[Sequence[Span] | None] | None = None,
    ) -> list[TokenizedPage]:
        """Tokenizes pages. `only` limits each one's candidates to those that a cascade chose."""
        are_written = [self.markup.READS_AS_WRITTEN and example.written for example in examples]
        others = [
            example for example, is_so in zip(examples, are_written, strict=True) if not is_so
        ]
        by_word, pages = self._split_by_word(others, training), []
        for index, example in enumerate(examples):
            text, question = self._split_written(example) if are_written[index] else next(by_word)
            chosen = only[index] if only else None
            pages.append(self._assembled(example, text, question, chosen, training))
        return pages

    def windows(self, page: TokenizedPage, training: bool) -> list[Window]:
        return list(self.segmenter.windows(page, training))

    def cut_notice(self, questions: str) -> str:
        kept = "last" if self.markup.keeps_question_end else "first"
        return (
            f"only the {kept} {self.max_question_length} pieces are read of {questions}; the limit"
            " is Recipe.max_question_length, or a quarter of MAX_LENGTH if that is less"
        )

    def can_read(self, question: str) -> bool:
        """Not if most of it is in a script that the vocabulary only spells out, or lacks."""
        if question.isascii():
            return True
        foreign, latin = _FOREIGN_WORD.findall(question), _LATIN_LETTER.findall(question)
        width = wcswidth("".join(foreign))  # A Chinese character counts as two letters.
        if width <= len(latin):
            return True
        pieces = [self.vocabulary.pieces[index] for index in self._pieces.encode(foreign)[0]]
        unknown = sum(piece in (UNKNOWN, "<unk>") for piece in pieces)
        return len(pieces) < _SPELLED_OUT * width and unknown < _MOSTLY_UNKNOWN * len(pieces)

    def _split_by_word(
        self, examples: Sequence[Example], training: bool
    ) -> Iterator[tuple["PageText", np.ndarray]]:
        """Each page's pieces, and its question's."""
        keys = [None if training else self._cache_key(example) for example in examples]
        cached = [self._texts.get(key) for key in keys]
        questions = list(map(self._question_words, examples))
        marked = [
            text.marked if text else self.markup.mark(example, training)
            for example, text in zip(examples, cached, strict=True)
        ]
        # A page is encoded right after its question. Of a cached page, only the question is.
        encoded = self._pieces.encode_pages(
            [
                (question,) if text else (question, page.tokens)
                for question, page, text in zip(questions, marked, cached, strict=True)
            ]
        )
        for index, (ids, counts, is_tag) in enumerate(encoded):
            example, question_words = examples[index], len(questions[index])
            question_pieces = int(counts[:question_words].sum())
            text = cached[index] or PageText(
                marked[index],
                example.candidates,
                ids[question_pieces:],
                counts[question_words:],
                is_tag[question_words:],
            )
            if keys[index] and len(text.ids) < _KEPT_PIECES:
                self._texts[keys[index]] = text
            yield text, ids[:question_pieces]

    def _split_written(self, example: Example) -> tuple["PageText", np.ndarray]:
        assert example.written and isinstance(self.markup, WrittenText)
        (start, end), tokenizer = example.visible, self.vocabulary.for_text
        question, words = example.written.question.lstrip(), example.written.words[:end]
        words[:start] = [""] * start
        if self.question_form == "lower_case":
            question = question.lower()
        if self.markup.leading_space:
            question, words[0] = f" {question}", f" {words[0]}"
        pieces = split_written(tokenizer, words)
        counts = np.bincount(pieces.first_words, minlength=end)[start:]
        marked, is_tag = self.markup.mark(example, False), np.zeros(len(counts), bool)
        text = PageText(marked, example.candidates, pieces.ids, counts, is_tag, pieces)
        return text, np.array(tokenizer.encode(question, add_special_tokens=False).ids, np.int32)

    def _question_words(self, example: Example) -> list[str]:
        if self.question_form == "unrecorded":
            return self.markup.question_words(example.question)
        text = example.written_question or example.question
        if not self.markup.keeps_question_mark:
            text = text.rstrip("? ")
        words = self.markup.question_words(
            text if self.question_form == "written" else text.lower()
        )
        if words[1:] and words[-1] == "?":  # To a byte-level vocabulary, " ?" is another piece.
            return [*words[:-2], f"{words[-2]}?"]
        return words

    def _cache_key(self, example: Example) -> tuple | None:
        """None unless the page may be asked about again, and its pieces would be the same."""
        words, candidates = example.words, example.candidates
        may_return = isinstance(words, list) or own_text(example.example_id)
        if not may_return or is_user_defined(self.markup):  # A user's markup may read the question.
            return None
        text = words.joined() if isinstance(words, Words) else tuple(words)
        bounds = (candidates.starts, candidates.ends, candidates.top_level)
        return text, example.crop, *(array.tobytes() for array in bounds)

    def _assembled(
        self,
        example: Example,
        text: "PageText",
        question: np.ndarray,  # its pieces
        only: Sequence[Span] | None,
        training: bool,
    ) -> TokenizedPage:
        marked, ids, words = text.marked, text.ids, text.words
        most = self.max_question_length
        question_ids = question[-most:] if self.markup.keeps_question_end else question[:most]
        whole_words = training or self.whole_words
        candidates, visible = example.candidates, example.visible
        opens = words.searchsorted(candidates.starts)
        closes = words.searchsorted(candidates.ends) - 1
        is_offered = marked.shown & self.segmenter.offers(candidates, training) & (opens <= closes)
        (offered,) = is_offered.nonzero()
        count = None if training else self.segmenter.nearest_count
        if count and example.retrieval_scores and only is None:  # The retriever's order holds.
            scores = np.array(example.retrieval_scores)[offered]
            offered = np.sort(offered[np.argsort(-scores, kind="stable")[:count]])
        if only is not None:
            # A model that is not offered a nested candidate reads the one around it.
            around = ([c for c in candidates.around(span) if is_offered[c]] for span in only)
            offered = np.unique([found[-1] for found in around if found]).astype(np.int64)
        elif count and (len(offered) > count or has_id(example.question)):
            offered = text.nearest(example.question, offered, count)
        opening, separator, closing = self._special_ids
        return TokenizedPage(
            example=example,
            prefix=np.concatenate([opening, question_ids, separator, self._title(example)]),
            first_segment=len(opening) + len(question_ids) + len(separator),
            suffix=closing,
            marks=tuple(self.vocabulary.added_ids[mark] for mark in self.segmenter.added_tokens()),
            max_length=self.max_length if training else self.prediction_length or self.max_length,
            ids=ids,
            words=words,
            is_inserted=self._is_inserted.take(ids) | text.is_added,
            offered=offered,
            opens=np.where(candidates.starts < visible.start, -1, opens),
            closes=np.where(candidates.ends > visible.end, len(ids), closes),
            is_question_cut=len(question) > most,
            is_tag=text.is_tag if whole_words else np.zeros(len(ids), bool),
            leads=text.leads,
            whole_words=whole_words,
            written=text.written,
        )

    def _title(self, example: Example) -> np.ndarray:
        if not (self.max_title_length and (words := example.title)):
            return np.zeros(0, np.int32)
        title, colon = (self._pieces.encode(part)[0] for part in (words, [":"]))
        return np.concatenate([title[: max(0, self.max_title_length - len(colon))], colon])

    @functools.cached_property
    def _pieces(self) -> PieceCache:
        is_earlier = self.question_form == "unrecorded"
        vocabulary = self.vocabulary.as_first_released() if is_earlier else self.vocabulary
        return PieceCache(vocabulary, self.markup)

    @functools.cached_property
    def _texts(self) -> cachetools.LRUCache:
        return cachetools.LRUCache(_KEPT_PIECES, lambda text: len(text.ids) + 1)

    @functools.cached_property
    def _special_ids(self) -> list[np.ndarray]:
        tokenizer = self.vocabulary.tokenizer
        groups = (tokenizer.OPENING, tokenizer.SEPARATOR, tokenizer.CLOSING)
        return [np.array(self.vocabulary.special_ids(group), np.int32) for group in groups]

    @functools.cached_property
    def _is_inserted(self) -> np.ndarray:
        table = np.zeros(self.vocabulary.size, bool)
        table[[self.vocabulary.added_ids[token] for token in self.markup.inserted_tokens()]] = True
        return table


@dataclasses.dataclass(frozen=True, eq=False)
class PageText:
    """A page's own pieces, which no question changes."""

    marked: Marked
    candidates: Candidates
    ids: np.ndarray  # [pieces]
    counts: np.ndarray  # [tokens], the pieces of each
    token_is_tag: np.ndarray
    written: WrittenPieces | None = None
    _indexes: dict[bytes, LexicalIndex] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def _tokens(self) -> np.ndarray:
        """[pieces]: each one's token. To repeat once and then take is faster."""
        return np.arange(len(self.counts)).repeat(self.counts)

    @functools.cached_property
    def words(self) -> np.ndarray:
        """[pieces]"""
        return self.marked.words.take(self._tokens)

    @functools.cached_property
    def is_tag(self) -> np.ndarray:
        """[pieces]"""
        return self.token_is_tag.take(self._tokens)

    @functools.cached_property
    def is_added(self) -> np.ndarray | bool:
        """[pieces]: those that the markup added, such as a repeated heading's."""
        if not isinstance(self.marked, Headed) or self.marked.is_added is None:
            return False
        return self.marked.is_added.take(self._tokens)

    @functools.cached_property
    def leads(self) -> np.ndarray | None:
        """[candidates, 2], in pieces."""
        if not isinstance(self.marked, Headed) or self.marked.leads is None:
            return None
        return np.append(0, np.cumsum(self.counts))[self.marked.leads]

    def nearest(self, question: str, offered: np.ndarray, count: int) -> np.ndarray:
        """The `count` offered candidates that BM25 puts nearest the question, in page order."""
        if (key := offered.tobytes()) not in self._indexes:
            self._indexes[key] = LexicalIndex(passages(self.marked, self.candidates, offered))
        return np.sort(offered[self._indexes[key].nearest(question, count)])


def passages(marked: Marked, candidates: Candidates, chosen: np.ndarray) -> Iterator[list[str]]:
    """The words that each candidate is found by: its own, and those of its headings."""
    firsts = marked.words.searchsorted(candidates.starts)
    stops = marked.words.searchsorted(candidates.ends)
    # Whether the next of those chosen lies inside.
    is_parent = np.append(candidates.starts[chosen][1:] < candidates.ends[chosen][:-1], False)
    leads = marked.leads if isinstance(marked, Headed) else None
    tokens = _without_tags(marked.tokens)
    for index, is_cut in zip(chosen.tolist(), is_parent.tolist(), strict=False):
        first, stop = int(firsts[index]), int(stops[index])
        top, bottom = (0, 0) if leads is None else leads[index].tolist()
        lead = tokens[top : min(bottom, first, top + LEAD_TOKENS)]
        yield lead + tokens[first : min(stop, first + PARENT_TOKENS) if is_cut else stop]


def _without_tags(tokens: Sequence[str | Marker]) -> list[str]:
    """Blanks tags and markers, without shifting indices."""
    return [
        "" if isinstance(token, Marker) or (token[:1] == "<" and TAG.fullmatch(token)) else token
        for token in tokens
    ]
