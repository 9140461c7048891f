"""Markup, tokenizer and segmenter put together: an Example to its windows."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal

import cachetools
import numpy as np

from nq.data._ids import own_text
from nq.data._lexical import has_id
from nq.data.example import Example, Span
from nq.data.windowing._page_text import PageText
from nq.data.windowing.headings import HeadedText
from nq.data.windowing.markup import ContextMarkers, Markup, TagTokens
from nq.data.windowing.pieces import PieceCache
from nq.data.windowing.segment import Segmenter
from nq.data.windowing.tokenizers import Vocabulary
from nq.data.windowing.windows import TokenizedPage, Window
from nq.data.words import Words

_KEPT_PIECES = 4_000_000  # of the pages that were asked about last
_BY_PAGE_ALONE = (Markup.mark, TagTokens.mark, ContextMarkers.mark, HeadedText.mark)
# How a model was given its questions in training, and so must be given them. "unrecorded" is a
# model of nq 0.2.0 or earlier: own questions in lower case, and any question mark after a space.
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

    def __reduce__(self) -> tuple:
        fields = dataclasses.fields(self)
        return Windowing, tuple(getattr(self, field.name) for field in fields)  # without caches

    def page(
        self, example: Example, training: bool, only: Sequence[Span] | None = None
    ) -> TokenizedPage:
        """Tokenizes a page. `only` limits the candidates to those that a cascade chose."""
        return self._tokenized([example], training, [only])[0]

    def _pages(
        self, examples: Sequence[Example], training: bool, only: Sequence | None = None
    ) -> list[TokenizedPage]:
        """`page` for several, which is faster."""
        only = only or [None] * len(examples)
        if type(self).page is Windowing.page:
            return self._tokenized(examples, training, only)
        return list(map(self.page, examples, [training] * len(examples), only))

    def _tokenized(
        self, examples: Sequence[Example], training: bool, only: Sequence
    ) -> list[TokenizedPage]:
        keys = [None if training else self._key(example) for example in examples]
        known = [self._texts.get(key) for key in keys]
        marked = [
            text.marked if text else self.markup.mark(example, training)
            for example, text in zip(examples, known, strict=True)
        ]
        questions = list(map(self._question_words, examples))
        encoded = self._cache._encode_each(
            [
                (words,) if text else (words, one.tokens)
                for words, one, text in zip(questions, marked, known, strict=True)
            ]
        )
        pages = []
        for number, (ids, counts, is_tag) in enumerate(encoded):
            example, words = examples[number], len(questions[number])
            pieces = int(counts[:words].sum())
            own = (ids[pieces:], counts[words:], is_tag[words:])
            text = known[number] or PageText(marked[number], example.candidates, *own)
            if keys[number] and len(text.ids) < _KEPT_PIECES:
                self._texts[keys[number]] = text
            pages.append(self._assembled(example, text, ids[:pieces], only[number], training))
        return pages

    def _question_words(self, example: Example) -> list[str]:
        if self.question_form == "unrecorded":
            return self.markup.question_words(example.question)
        text = (example.written_question or example.question).rstrip("? ")
        words = self.markup.question_words(
            text if self.question_form == "written" else text.lower()
        )
        if words[1:] and words[-1] == "?":  # To a byte-level vocabulary, " ?" is another piece.
            return [*words[:-2], f"{words[-2]}?"]
        return words

    def _key(self, example: Example) -> tuple | None:
        """For a page that may be asked about again, if its markup is known to ignore questions."""
        words, candidates = example.words, example.candidates
        may_return = isinstance(words, list) or own_text(example.example_id)
        if not may_return or type(self.markup).mark not in _BY_PAGE_ALONE:
            return None
        text = words.joined() if isinstance(words, Words) else tuple(words)
        bounds = (candidates.starts, candidates.ends, candidates.top_level)
        return text, example.crop, *(one.tobytes() for one in bounds)

    def _assembled(
        self,
        example: Example,
        text: PageText,
        question: np.ndarray,  # its pieces
        only: Sequence[Span] | None,
        training: bool,
    ) -> TokenizedPage:
        marked, ids, words = text.marked, text.ids, text.words
        question_ids = question[: self.max_question_length]
        candidates, visible = example.candidates, example.visible
        opens = np.searchsorted(words, candidates.starts)
        closes = np.searchsorted(words, candidates.ends) - 1
        is_offered = marked.shown & self.segmenter.offers(candidates, training) & (opens <= closes)
        offered = np.flatnonzero(is_offered)
        count = None if training else self.segmenter._nearest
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
            max_length=self.max_length,
            ids=ids,
            words=words,
            is_inserted=self._is_inserted.take(ids) | text.is_added,
            offered=offered,
            opens=np.where(candidates.starts < visible.start, -1, opens),
            closes=np.where(candidates.ends > visible.end, len(ids), closes),
            is_question_cut=len(question) > self.max_question_length,
            is_tag=text.is_tag,
            leads=text.leads,
        )

    def windows(self, page: TokenizedPage, training: bool) -> list[Window]:
        return list(self.segmenter.windows(page, training))

    def cut_notice(self, questions: str) -> str:
        return (
            f"only the first {self.max_question_length} pieces are read of {questions}; the limit"
            " is Recipe.max_question_length, or a quarter of MAX_LENGTH if that is less"
        )

    def _title(self, example: Example) -> np.ndarray:
        if not (self.max_title_length and (words := example.title)):
            return np.zeros(0, np.int32)
        title, colon = (self._cache.encode(part)[0] for part in (words, [":"]))
        return np.concatenate([title[: max(0, self.max_title_length - len(colon))], colon])

    @functools.cached_property
    def _cache(self) -> PieceCache:
        return PieceCache(self.vocabulary, self.markup)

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
