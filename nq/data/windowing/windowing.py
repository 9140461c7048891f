"""Markup, tokenizer and segmenter put together: an Example to its windows."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from nq.data.example import Example, Span
from nq.data.windowing.markup import Marked, Markup
from nq.data.windowing.pieces import PieceCache
from nq.data.windowing.segment import Segmenter
from nq.data.windowing.tokenizers import Vocabulary
from nq.data.windowing.windows import TokenizedPage, Window


@dataclasses.dataclass(frozen=True, eq=False)
class Windowing:
    vocabulary: Vocabulary
    markup: Markup
    segmenter: Segmenter
    max_length: int
    max_question_length: int
    max_title_length: int = 0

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
        marked = [self.markup.mark(example, training) for example in examples]
        questions = [self.markup.question_words(example.question) for example in examples]
        texts = [(words, one.tokens) for words, one in zip(questions, marked, strict=True)]
        rows = zip(examples, marked, self._cache._encode_each(texts), only, strict=True)
        return [self._assembled(*row, training) for row in rows]

    def _assembled(
        self,
        example: Example,
        marked: Marked,
        pieces: tuple[np.ndarray, ...],  # of the question, and then of the page
        only: Sequence[Span] | None,
        training: bool,
    ) -> TokenizedPage:
        ids, counts, is_tag = pieces
        num_question_words = len(counts) - len(marked.tokens)
        num_question_pieces = int(counts[:num_question_words].sum())
        question_ids = ids[: min(num_question_pieces, self.max_question_length)]
        ids = ids[num_question_pieces:]
        words = np.repeat(marked.words, counts[num_question_words:])

        candidates, visible = example.candidates, example.visible
        opens = np.searchsorted(words, candidates.starts)
        closes = np.searchsorted(words, candidates.ends) - 1
        is_offered = marked.shown & self.segmenter.offers(candidates, training) & (opens <= closes)
        offered = np.flatnonzero(is_offered)
        if only is not None:
            # A model that is not offered a nested candidate reads the one around it.
            around = ([c for c in candidates.around(span) if is_offered[c]] for span in only)
            offered = np.unique([found[-1] for found in around if found]).astype(np.int64)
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
            is_inserted=self._is_inserted.take(ids),
            offered=offered,
            opens=np.where(candidates.starts < visible.start, -1, opens),
            closes=np.where(candidates.ends > visible.end, len(ids), closes),
            is_question_cut=num_question_pieces > self.max_question_length,
            is_tag=np.repeat(is_tag[num_question_words:], counts[num_question_words:]),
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
    def _special_ids(self) -> list[np.ndarray]:
        tokenizer = self.vocabulary.tokenizer
        groups = (tokenizer.OPENING, tokenizer.SEPARATOR, tokenizer.CLOSING)
        return [np.array(self.vocabulary.special_ids(group), np.int32) for group in groups]

    @functools.cached_property
    def _is_inserted(self) -> np.ndarray:
        table = np.zeros(self.vocabulary.size, bool)
        table[[self.vocabulary.added_ids[token] for token in self.markup.inserted_tokens()]] = True
        return table
