"""Markup and WordPiece inside a graph. It mirrors nq.data.windowing."""

from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from nq.data.windowing.headings import HeadedText
from nq.data.windowing.markup import (
    ContextMarkers,
    Marker,
    Markup,
    PlainText,
    SimplifiedTags,
    TagTokens,
)
from nq.data.windowing.tokenizers import Vocabulary, WordPiece
from nq.data.windowing.windowing import QuestionForm
from nq.data.words import CANDIDATE_TAGS, TAG
from nq.exporting._text_twins.headings import headed_tokens
from nq.exporting.graph_page import GraphPage, Tokens, where
from nq.exporting.twins import twin_of
from nq.recipes.recipe import Recipe

_OTHER_TAG = "<Other>"  # stands for any tag that the markup does not name


class Pieces(NamedTuple):
    ids: tf.Tensor  # [pieces]
    words: tf.Tensor  # [pieces], each one's word
    is_inserted: tf.Tensor  # [pieces]
    shown: tf.Tensor  # [candidates]
    tokens: Tokens | None = None  # if the markup repeats headings
    leads: tf.Tensor = None  # and then [candidates, 2], in pieces


def find_candidates(words: tf.Tensor) -> tf.Tensor:
    """[candidates, 2]: every paragraph, table, row, list and list item whose tags pair up."""
    names = "|".join(CANDIDATE_TAGS)
    opens, closes = (
        tf.cast(tf.strings.regex_full_match(words, f"<{slash}({names})([_ ][^<>]*)?>"), tf.int32)
        for slash in ("", "/")
    )
    places = where(opens + closes > 0)
    levels = tf.gather(tf.cumsum(opens - closes) + closes, places)
    # On one level, opening and closing tags take turns.
    order = tf.argsort(levels, stable=True)
    places, levels = tf.gather(places, order), tf.gather(levels, order)
    is_pair = tf.gather(opens, places[:-1]) * tf.gather(closes, places[1:]) > 0
    is_pair &= levels[:-1] == levels[1:]
    starts, ends = places[:-1][is_pair], places[1:][is_pair] + 1
    return tf.gather(tf.stack([starts, ends], axis=1), tf.argsort(starts))


def without_mark(question: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(question, "[?\uff1f ]*$", "")


class GraphTokenizer:
    def __init__(self, recipe: Recipe, vocabulary: Vocabulary, form: QuestionForm) -> None:
        assert isinstance(vocabulary.tokenizer, WordPiece)
        self._recipe, self._markup, self._added = recipe, recipe.markup, vocabulary.added_ids
        self._special_ids, self.form = vocabulary.special_ids, form
        self._split = vocabulary.tokenizer.tensor_splitter(vocabulary.files)
        # These change only tags and three marks, so a table can stand for them.
        tabled = (TagTokens, SimplifiedTags, PlainText, ContextMarkers)
        self._spell = twin_of(self._markup, "spell", {kind.spell: kind.spell for kind in tabled})

    def question_ids(self, question: tf.Tensor) -> tf.Tensor:
        """All of them, even those that will not fit."""
        if self.form == "lower_case":
            question = tf.strings.lower(question, "utf-8")
        if self.form != "unrecorded" or isinstance(self._markup, PlainText):
            question = without_mark(question)
        if isinstance(self._markup, PlainText) and self._markup.question_mark:
            question += " ?" if self.form == "unrecorded" else "?"
        return self._encode(tensorflow_text.WhitespaceTokenizer().tokenize(question)).flat_values

    def prefix(self, question: tf.Tensor, page: GraphPage) -> tuple[tf.Tensor, tf.Tensor]:
        """[CLS], the question, [SEP] and perhaps the title; and the length without the title."""
        recipe, kind = self._recipe, self._recipe.encoder.tokenizer
        ids = self.question_ids(question)
        opening, separator = map(self._special_ids, (kind.OPENING, kind.SEPARATOR))
        first = tf.concat([opening, ids[: recipe.question_length], separator], 0)
        if not recipe.max_title_length:
            return first, tf.size(first)
        is_after = tf.cumsum(tf.cast(page.words == "<H1>", tf.int32), exclusive=True) > 0
        closed = tf.cumsum(tf.cast(is_after & (page.words == "</H1>"), tf.int32)) > 0
        title = page.words[is_after & ~closed & tf.reduce_any(closed)]
        colon = self._encode(tf.constant([":"])).flat_values
        ids = self._encode(title).flat_values[: recipe.max_title_length - tf.size(colon)]
        return tf.concat([first, ids, colon[: tf.size(title) * tf.size(colon)]], 0), tf.size(first)

    def pieces(self, page: GraphPage) -> Pieces:
        twins = {
            Markup.mark: self._every_word,
            TagTokens.mark: self._numbered,
            ContextMarkers.mark: self._contexts,
            HeadedText.mark: self._headed,
        }
        return twin_of(self._markup, "mark", twins)(page)  # type: ignore[arg-type]

    def _every_word(self, page: GraphPage) -> Pieces:
        ids = self._encode(page.words)
        words = tf.cast(ids.value_rowids(), tf.int32)
        return Pieces(ids.flat_values, words, words < 0, tf.ones_like(page.starts, tf.bool))

    def _headed(self, page: GraphPage) -> Pieces:
        assert isinstance(self._markup, HeadedText)
        tokens = headed_tokens(page, self._markup.max_heading_words)
        ids = self._encode(tokens.texts)
        words, is_added = (
            tf.gather(one, ids.value_rowids()) for one in (tokens.words, tokens.is_added)
        )
        leads = tf.gather(tf.cast(ids.row_splits, tf.int32), tokens.leads)
        return Pieces(ids.flat_values, words, is_added, tokens.shown, tokens, leads)

    def _numbered(self, page: GraphPage) -> Pieces:
        pieces = self._every_word(page)
        for name in ("P", "Table") if self._markup.numbered else ():  # type: ignore[attr-defined]
            is_tag = tf.gather(page.words, pieces.words) == f"<{name}>"
            numbers = tf.cumsum(tf.cast(is_tag, tf.int32), exclusive=True)
            table = [self._added[f"<{name}{number}>"] for number in range(11)]
            numbered = tf.gather(table, tf.minimum(numbers, 10))
            pieces = pieces._replace(ids=tf.where(is_tag & (numbers < 11), numbered, pieces.ids))
        return pieces

    def _contexts(self, page: GraphPage) -> Pieces:
        markup, pieces = self._markup, self._every_word(page)
        assert isinstance(markup, ContextMarkers)
        rank = tf.cumsum(tf.cast(page.top_level, tf.int32))
        shown = page.top_level & (rank <= (markup.predict_max_contexts or markup.max_contexts))
        starts, ends = page.starts[shown], page.ends[shown]
        tags = tf.gather(page.words, starts)
        is_table = tf.strings.regex_full_match(tags, "<(Table|Tr).*")
        is_list = tf.strings.regex_full_match(tags, "<(Ul|Ol|Dl|Li|Dd|Dt).*")

        def markers(kind: str, is_one: tf.Tensor) -> tf.Tensor:
            table = [self._added[f"[{kind}={number}]"] for number in range(markup.numbers)]
            numbers = tf.cumsum(tf.cast(is_one, tf.int32), exclusive=True)
            return tf.gather(table, tf.minimum(numbers, markup.numbers - 1)) * tf.cast(
                is_one, tf.int32
            )

        kinds = {"Table": is_table, "List": is_list, "Paragraph": ~(is_table | is_list)}
        inserted = [markers("ContextId", starts >= 0), sum(map(markers, kinds, kinds.values()))]
        opened, closed = (tf.searchsorted(edges, pieces.words, "right") for edges in (starts, ends))
        words = tf.concat([starts, starts, pieces.words[opened > closed]], 0)
        ids = tf.concat([*inserted, pieces.ids[opened > closed]], 0)
        order = tf.argsort(words, stable=True)
        return Pieces(
            tf.gather(ids, order), tf.gather(words, order), order < 2 * tf.size(starts), shown
        )

    def _encode(self, words: tf.Tensor) -> tf.RaggedTensor:
        """[words, pieces]. The markup's own `spell` fills a table of tags and special words."""
        distinct, places = tf.unique(words)
        named = {*PlainText.SPELLINGS, *getattr(self._markup, "SPELLINGS", ())}
        named |= set(getattr(self._markup, "hidden", ()))
        tags = {*filter(TAG.fullmatch, (*self._added, *named)), _OTHER_TAG}
        keys = [f"{tag[:-1]}{rest}>" for tag in sorted(tags) for rest in ("", "_", "_colspan")]
        keys += sorted({"--", *named} - tags)

        plain = tf.where(
            tf.strings.regex_full_match(distinct, ".*[_ ].*colspan.*"),
            *(tf.strings.regex_replace(distinct, "[_ ].*>", rest) for rest in ("_colspan>", "_>")),
        )
        is_tag = tf.strings.regex_full_match(distinct, TAG.pattern)
        matches = tf.where(is_tag, plain, distinct)[:, None] == keys
        fallback = tf.where(is_tag, keys.index(_OTHER_TAG), len(keys))
        found = tf.argmax(matches, axis=1, output_type=tf.int32)
        rows = tf.where(tf.reduce_any(matches, axis=1), found, fallback)

        spelled = [self._spell(self._markup, key) for key in keys]
        markers = [self._added[one.token] if isinstance(one, Marker) else -1 for one in spelled]
        texts = ["" if isinstance(one, Marker) else one for one in spelled]
        is_kept = [one == key for one, key in zip(spelled, keys, strict=True)]
        marker = tf.gather([*markers, -1], rows)
        text = tf.where(tf.gather([*is_kept, True], rows), distinct, tf.gather([*texts, ""], rows))
        as_markers = tf.ragged.boolean_mask(marker[:, None], marker[:, None] >= 0)
        return tf.gather(tf.concat([self._split(text), as_markers], axis=1), places)
