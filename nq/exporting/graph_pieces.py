"""Markup and WordPiece inside a graph. It mirrors nq.data.windowing."""

import re
from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from nq.data.documents.outline import COLSPAN, MOST_HEADINGS, UNMARKED_HEADER_CELLS
from nq.data.windowing.markup import (
    BRACKETED,
    BREAK_TAGS,
    EMPTY_CONTEXT,
    JOINT_KINDS,
    SHORT_ROW,
    ContextMarkers,
    HeadedText,
    Marker,
    Markup,
    PlainText,
    SimplifiedTags,
    TagTokens,
)
from nq.data.windowing.tokenizers import UNKNOWN, Vocabulary, WordPiece
from nq.data.windowing.windowing import QuestionForm
from nq.data.words import CANDIDATE_TAGS, TAG
from nq.exporting.twins import twin_of
from nq.recipes.recipe import Recipe

_OTHER_TAG = "<Other>"  # stands for any tag that the markup does not name


class GraphPage(NamedTuple):
    words: tf.Tensor  # [words]
    starts: tf.Tensor  # [candidates], a parent before its children
    ends: tf.Tensor

    def contains(self, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """[..., candidates]: whether each holds a span."""
        return (self.starts <= starts[..., None]) & (ends[..., None] <= self.ends)

    @property
    def top_level(self) -> tf.Tensor:
        earlier = tf.sequence_mask(tf.range(tf.size(self.ends)), tf.size(self.ends))
        return ~tf.reduce_any(earlier & (self.starts[:, None] < self.ends), axis=1)


class Tokens(NamedTuple):
    """As nq.data.windowing.markup.Marked."""

    texts: tf.Tensor  # [tokens]
    words: tf.Tensor  # [tokens], each one's word
    is_added: tf.Tensor  # [tokens], those of a repeated heading
    shown: tf.Tensor  # [candidates]
    leads: tf.Tensor  # [candidates, 2]

    @classmethod
    def of(cls, page: GraphPage) -> "Tokens":
        """The page's own words."""
        words, none = tf.range(tf.size(page.words)), tf.zeros_like(page.starts)
        return cls(page.words, words, words < 0, none == 0, tf.stack([none, none], axis=1))


class Pieces(NamedTuple):
    ids: tf.Tensor  # [pieces]
    words: tf.Tensor  # [pieces], each one's word
    is_inserted: tf.Tensor  # [pieces]
    shown: tf.Tensor  # [candidates]
    tokens: Tokens | None = None  # if the markup repeats headings
    leads: tf.Tensor = None  # and then [candidates, 2], in pieces


class GraphTokenizer:
    def __init__(self, recipe: Recipe, vocabulary: Vocabulary, form: QuestionForm) -> None:
        vocabulary = vocabulary.as_first_released() if form == "unrecorded" else vocabulary
        assert isinstance(vocabulary.tokenizer, WordPiece)
        self._recipe, self._markup, self._added = recipe, recipe.markup, vocabulary.added_ids
        self._vocabulary = vocabulary
        self._special_ids, self.form = vocabulary.special_ids, form
        self._split = vocabulary.tokenizer.tensor_splitter(vocabulary.files)
        # These change only tags and three marks, so a table can stand for them.
        tabled = (TagTokens, SimplifiedTags, PlainText, ContextMarkers)
        self._spell = twin_of(self._markup, "spell", {kind.spell: kind.spell for kind in tabled})

    def question_ids(self, question: tf.Tensor) -> tf.Tensor:
        """All of them, even those that will not fit."""
        if self.form == "lower_case":
            question = tf.strings.lower(question, "utf-8")
        keeps_mark = self.form == "unrecorded" or self._markup.keeps_question_mark
        if isinstance(self._markup, PlainText) or not keeps_mark:
            question = without_mark(question)
        if isinstance(self._markup, ContextMarkers) and self._markup.bert_joint:
            question = "[Q] " + tf.strings.regex_replace(question, *BREAK_TAGS)
        if isinstance(self._markup, PlainText) and self._markup.question_mark:
            question += " ?" if self.form == "unrecorded" else "?"
        return self._encode(tensorflow_text.WhitespaceTokenizer().tokenize(question)).flat_values

    def prefix(self, question: tf.Tensor, page: GraphPage) -> tuple[tf.Tensor, tf.Tensor]:
        """[CLS], the question, [SEP] and perhaps the title; and the length without the title."""
        recipe, kind = self._recipe, self._recipe.encoder.tokenizer
        ids, most = self.question_ids(question), recipe.question_length
        ids = ids[-most:] if self._markup.keeps_question_end else ids[:most]
        opening, separator = map(self._special_ids, (kind.OPENING, kind.SEPARATOR))
        first = tf.concat([opening, ids, separator], 0)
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
        tokens = headed_tokens(page, self._markup)
        ids = self._encode(tokens.texts)
        words, is_added = (
            tf.gather(by_token, ids.value_rowids()) for by_token in (tokens.words, tokens.is_added)
        )
        leads = tf.gather(tf.cast(ids.row_splits, tf.int32), tokens.leads)
        return Pieces(ids.flat_values, words, is_added, tokens.shown, tokens, leads)

    def _numbered(self, page: GraphPage) -> Pieces:
        pieces = self._every_word(page)
        assert isinstance(self._markup, TagTokens)
        if not self._markup.numbered:
            return pieces
        for name in ("P", "Table"):
            is_tag = tf.gather(page.words, pieces.words) == f"<{name}>"
            numbers = tf.cumsum(tf.cast(is_tag, tf.int32), exclusive=True)
            table = [self._added[f"<{name}{number}>"] for number in range(11)]
            numbered = tf.gather(table, tf.minimum(numbers, 10))
            pieces = pieces._replace(ids=tf.where(is_tag & (numbers < 11), numbered, pieces.ids))
        return pieces

    def _contexts(self, page: GraphPage) -> Pieces:
        markup, pieces = self._markup, self._every_word(page)
        assert isinstance(markup, ContextMarkers)
        shown = page.top_level
        if markup.bert_joint:
            is_text = ~tf.strings.regex_full_match(page.words, rf"{TAG.pattern}|[\s\p{{Z}}]*")
            before = tf.cumsum(tf.concat([[0], _count(is_text)], 0))
            shown &= tf.gather(before, page.ends) > tf.gather(before, page.starts)
        shown &= tf.cumsum(_count(shown)) <= markup.most_shown(training=False)
        starts, ends = page.starts[shown], page.ends[shown]
        empty = tf.constant(EMPTY_CONTEXT if markup.bert_joint else [], tf.string)
        markers = [empty, *_context_markers(markup, where(shown), tf.gather(page.words, starts))]
        inserted = self._marker_ids(tf.concat(markers, 0))
        opened, closed = (tf.searchsorted(edges, pieces.words, "right") for edges in (starts, ends))
        words = [tf.zeros_like(empty, tf.int32), starts, starts, pieces.words[opened > closed]]
        ids = tf.concat([inserted, pieces.ids[opened > closed]], 0)
        order = tf.argsort(tf.concat(words, 0), stable=True)
        owners = tf.gather(tf.concat(words, 0), order)
        return Pieces(tf.gather(ids, order), owners, order < tf.size(inserted), shown)

    def _marker_ids(self, texts: tf.Tensor) -> tf.Tensor:
        """As Vocabulary.marker_id, for words in square brackets."""
        pieces = enumerate(self._vocabulary.pieces)
        ids = {piece: index for index, piece in pieces if BRACKETED.fullmatch(piece)} | self._added
        matches = texts[:, None] == list(ids)
        found = tf.gather(list(ids.values()), tf.argmax(matches, axis=1))
        return tf.where(tf.reduce_any(matches, axis=1), found, ids[UNKNOWN])

    def _encode(self, words: tf.Tensor) -> tf.RaggedTensor:
        """[words, pieces]"""
        if isinstance(self._markup, TagTokens) and self._markup.inside_words:
            return self._cut_out(words)
        ids = self._spelled(words)
        if isinstance(self._markup, ContextMarkers) and self._markup.bert_joint:
            places = where(tf.strings.regex_full_match(words, BRACKETED.pattern))
            ids = _with_markers(ids, places, self._marker_ids(tf.gather(words, places)))
        return ids

    def _cut_out(self, words: tf.Tensor) -> tf.RaggedTensor:
        """As TagTokens.inside_words."""
        tokens, (distinct, order) = self._markup.added_tokens(), tf.unique(words)
        pattern = f"(?i:{'|'.join(map(re.escape, tokens))})"
        parts = tensorflow_text.regex_split(distinct, pattern, pattern)
        matches = tf.strings.lower(parts.flat_values)[:, None] == [t.lower() for t in tokens]
        places, rows = tf.unstack(tf.cast(tf.where(matches), tf.int32), 2, axis=1)
        markers = tf.gather([self._added[token] for token in tokens], rows)
        ids = _with_markers(self._split(parts.flat_values), places, markers)
        return tf.gather(parts.with_values(ids).merge_dims(1, 2), order)

    def _spelled(self, words: tf.Tensor) -> tf.RaggedTensor:
        """The markup's own `spell` fills a table of tags and special words."""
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
        markers = [
            self._added[spelling.token] if isinstance(spelling, Marker) else -1
            for spelling in spelled
        ]
        texts = ["" if isinstance(spelling, Marker) else spelling for spelling in spelled]
        is_kept = [spelling == key for spelling, key in zip(spelled, keys, strict=True)]
        marker = tf.gather([*markers, -1], rows)
        text = tf.where(tf.gather([*is_kept, True], rows), distinct, tf.gather([*texts, ""], rows))
        as_markers = tf.ragged.boolean_mask(marker[:, None], marker[:, None] >= 0)
        return tf.gather(tf.concat([self._split(text), as_markers], axis=1), places)


def _with_markers(ids: tf.RaggedTensor, rows: tf.Tensor, markers: tf.Tensor) -> tf.RaggedTensor:
    """[words, pieces], with one marker in place of the pieces of each of `rows`."""
    count = ids.nrows(tf.int32)
    both = tf.concat([ids, markers[:, None]], 0)
    replaced = count + tf.range(tf.size(rows))
    return tf.gather(both, tf.tensor_scatter_nd_update(tf.range(count), rows[:, None], replaced))


def _context_markers(
    markup: ContextMarkers, indices: tf.Tensor, tags: tf.Tensor
) -> list[tf.Tensor]:
    """[shown candidates] twice: the text of the marker of its id, and of its kind."""
    patterns = {"<(Table|Tr).*": "Table", "<(Ul|Ol|Dl|Li|Dd|Dt).*": "List"}
    kinds = tf.fill(tf.shape(tags), "Other" if markup.bert_joint else "Paragraph")
    for pattern, kind in (JOINT_KINDS if markup.bert_joint else patterns).items():
        kinds = tf.where(tf.strings.regex_full_match(tags, pattern), kind, kinds)
    ids = tf.range(tf.size(tags))
    earlier = tf.reduce_sum(_count((kinds[:, None] == kinds) & (ids < ids[:, None])), axis=1)
    ids, numbers = (tf.minimum(counts, markup.numbers - 1) for counts in (ids, earlier))
    if markup.bert_joint:
        ids, numbers = indices, numbers + 1
    return [
        tf.strings.join(["[", name, "=", tf.strings.as_string(number), "]"])
        for name, number in (("ContextId", ids), (kinds, numbers))
    ]


def where(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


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


class _Insertions(NamedTuple):
    places: tf.Tensor  # before these words
    starts: tf.Tensor  # these words of the page; none if the range is empty
    ends: tf.Tensor
    mark: str


def headed_tokens(page: GraphPage, markup: HeadedText) -> Tokens:
    tables = _Tables(page.words)
    insertions = [*_leads(page), tables.groups(), *tables.column_headings(markup.header_rows)]
    texts, places = [], []
    for before, starts, ends, mark in insertions:
        kept = starts < ends
        starts, ends = starts[kept], tf.minimum(ends, starts + markup.max_heading_words)[kept]
        heading = tf.gather(page.words, tf.ragged.range(starts, ends))
        heading = tf.concat([heading, tf.fill([tf.size(starts), 1], mark)], axis=1)
        texts.append(heading.flat_values)
        places.append(tf.gather(before[kept], heading.value_rowids()))
    added = tf.concat(places, 0)
    owners = tf.concat([added, tf.range(tf.size(page.words))], 0)
    order = tf.argsort(owners, stable=True)
    owners, is_added = tf.gather(owners, order), order < tf.size(added)
    leads = _lead_tokens(page, tables, owners, where(~is_added))
    tokens = tf.gather(tf.concat([*texts, page.words], 0), order)
    return Tokens(tokens, owners, is_added, tables.shown(page), leads)


class _Tables:
    """A page's tables, rows and cells, each numbered from 1, so that 0 stands for none."""

    def __init__(self, words: tf.Tensor) -> None:
        self._words = words
        opens, closes = (_count(_is_tag(words, name)) for name in ("Table", "/Table"))
        levels = tf.cumsum(opens - closes) + closes
        places = where((levels > 0) & _is_tag(words, "Table|/?T[rdh]"))
        # On one level, tables follow each other, so their tags can be read in order.
        places = tf.gather(places, tf.argsort(tf.gather(levels, places), stable=True))
        tags = tf.gather(words, places)
        is_table, is_row = _is_tag(tags, "Table"), _is_tag(tags, "Tr")
        tables, rows = tf.cumsum(_count(is_table)), tf.cumsum(_count(is_row))
        self.table_starts = _from_1(places[is_table], -1)
        self.row_starts, self.row_tables = _from_1(places[is_row], -1), _from_1(tables[is_row])
        rows *= _count(tf.gather(self.row_tables, rows) == tables)
        self.row_ends = _ends(self.row_starts + 1, rows, places + 1, _is_tag(tags, "/Tr"))

        is_cell = _is_tag(tags, "T[dh]") & (rows > 0)
        self.starts, self.rows = _from_1(places[is_cell] + 1), _from_1(rows[is_cell])
        cells = tf.cumsum(_count(is_cell))
        cells *= _count(tf.gather(self.rows, cells) == rows)
        self.ends = _ends(self.starts, cells, places, _is_tag(tags, "/T[dh]"))
        is_spanning = tf.strings.regex_full_match(tags[is_cell], f".*{COLSPAN.pattern}.*")
        digits = tf.strings.regex_replace(tags[is_cell], f"^.*?{COLSPAN.pattern}.*$", r"\1")
        widths = tf.strings.to_number(tf.where(is_spanning, digits, "1"), tf.int32)
        self._relate(_from_1(tf.maximum(1, widths)), _from_1(_count(_is_tag(tags[is_cell], "Th"))))

    def _relate(self, widths: tf.Tensor, is_th: tf.Tensor) -> None:
        def by_row(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(values, self.rows, tf.size(self.row_starts))

        is_filled = _count(self.starts < self.ends)
        cells, headings = by_row(_count(self.rows > 0)), by_row(is_th)
        self.offsets = tf.cumsum(widths, exclusive=True)  # in columns, over all rows
        self.row_widths, self.first_cells = by_row(widths), tf.cumsum(cells, exclusive=True) + 1
        self.is_first = self.row_tables != _from_1(self.row_tables[:-1])
        by_table = tf.math.unsorted_segment_sum(
            headings, self.row_tables, tf.size(self.table_starts)
        )
        self.is_header = tf.where(
            tf.gather(by_table, self.row_tables) > 0,
            (headings > 1) & (by_row(is_filled * (1 - is_th)) == 0),
            self.is_first & (cells >= UNMARKED_HEADER_CELLS),
        )
        self.is_banner = (cells == 1) & (by_row(is_filled * is_th) == 1)

    def groups(self) -> _Insertions:
        banners = self._above(self.is_banner)
        banners *= _count(~tf.gather(self.is_first, banners))
        cells = tf.gather(self.first_cells, banners) * _count(banners > 0)
        return self._repeating(cells, self.row_starts, ":")

    def column_headings(self, header_rows: int) -> list[_Insertions]:
        """Top first. They are found from the bottom, since the lowest has the colon."""
        spans = tf.gather(self._words, tf.ragged.range(self.starts, self.ends))
        texts = tf.strings.reduce_join(spans, axis=1, separator=" ")
        rows, below = self._above(self.is_header), tf.zeros_like(self.starts)
        found: list[_Insertions] = []
        for _ in range(min(header_rows, MOST_HEADINGS)):
            cells = self._cells_in(rows)
            differs = tf.gather(texts, cells) != tf.gather(texts, below)
            for is_due, mark in (((below > 0) & differs, ","), (below == 0, ":")):
                found.insert(0, self._repeating(cells * _count(is_due), self.starts - 1, mark))
            below = tf.where(cells > 0, cells, below)
            has_upper = ~tf.gather(self.is_first, rows) & tf.gather(self.is_header, _back(rows))
            rows = _back(rows) * _count(has_upper)
        return found

    def shown(self, page: GraphPage) -> tf.Tensor:
        order = tf.argsort(self.row_starts)
        starts, ends = tf.gather(self.row_starts, order), tf.gather(self.row_ends, order)
        is_heading = tf.gather(self.is_header | self.is_banner, order)
        is_whole = tf.concat([starts[1:] >= ends[:-1], [True]], 0) & (ends - starts <= SHORT_ROW)
        is_whole &= tf.reduce_any(starts[:, None] == page.starts, axis=1)
        row = tf.searchsorted(starts, page.starts, "right") - 1
        is_inside = tf.gather(is_whole, row) & (page.starts < tf.gather(ends, row))
        is_row = tf.gather(starts, row) == page.starts
        return page.top_level | ~tf.where(is_row, tf.gather(is_heading, row), is_inside)

    def caption_ends(self, starts: tf.Tensor) -> tf.Tensor:
        """For the tables that open at these words; else -1."""
        opens = tf.gather(self.table_starts, self.row_tables)[self.is_first]
        ends = tf.where(self.is_banner, self.row_ends, self.row_starts)[self.is_first]
        return tf.maximum(-1, tf.reduce_max(tf.where(starts[:, None] == opens, ends, -1), axis=1))

    def _above(self, is_wanted: tf.Tensor) -> tf.Tensor:
        """[rows]: for a row of data, the last such row above it in its table."""
        found = _latest(is_wanted)
        is_data = ~(self.is_header | self.is_banner)
        return found * _count(is_data & (tf.gather(self.row_tables, found) == self.row_tables))

    def _cells_in(self, headers: tf.Tensor) -> tf.Tensor:
        """[cells]: the heading of each in its row's header row, if both are filled."""
        above, row_offsets = (
            tf.gather(headers, self.rows),
            tf.cumsum(self.row_widths, exclusive=True),
        )
        shift = tf.gather(row_offsets, above) - tf.gather(row_offsets, self.rows)
        found = tf.searchsorted(self.offsets, self.offsets + shift, "right") - 1
        fits = tf.gather(self.row_widths, above) == tf.gather(self.row_widths, self.rows)
        is_filled = self.starts < self.ends
        return found * _count((above > 0) & fits & is_filled & tf.gather(is_filled, found))

    def _repeating(self, cells: tf.Tensor, places: tf.Tensor, mark: str) -> _Insertions:
        ends = tf.gather(self.ends, cells) * _count(cells > 0)
        return _Insertions(places, tf.gather(self.starts, cells), ends, mark)


def _leads(page: GraphPage) -> list[_Insertions]:
    places = where(_is_tag(page.words, "/?H[1-6]"))
    closes = _is_tag(tf.gather(page.words, places), "/H[1-6]")
    is_pair = ~closes[:-1] & closes[1:]
    starts, ends = _from_1(places[:-1][is_pair] + 1), _from_1(places[1:][is_pair])
    is_title = _from_1(_count(_is_tag(tf.gather(page.words, ends[1:]), "/H1"))) > 0
    tops = page.starts[page.top_level]
    last = tf.searchsorted(ends[1:], tops, "right")
    has_several = tf.reduce_sum(_count(page.words == "<H1>")) > 1
    is_titled = has_several | (tf.gather(page.words, tops) != "<P>")
    title = tf.gather(_latest(is_title), last) * _count(is_titled)
    section = last * _count(~tf.gather(is_title, last))
    return [
        _Insertions(tops, tf.gather(starts, heading), tf.gather(ends, heading), ".")
        for heading in (title, section)
    ]


def _lead_tokens(page: GraphPage, tables: _Tables, owners: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
    """[candidates, 2]. `own` is the token of each word."""
    firsts, stops = (tf.searchsorted(owners, edges) for edges in (page.starts, page.ends))
    captions, tags = tables.caption_ends(page.starts), tf.gather(page.words, page.starts)
    ends = tf.where(captions < 0, tf.gather(own, page.starts), tf.searchsorted(owners, captions))
    top, term = _latest(page.top_level), _latest((tags == "<Dt>") & ~page.top_level)
    return tf.where(
        ((tags == "<Dd>") & (term > top))[:, None],
        tf.gather(tf.stack([firsts, stops], axis=1), term),
        tf.gather(tf.stack([firsts, ends], axis=1), top),
    )


def _is_tag(words: tf.Tensor, names: str) -> tf.Tensor:
    is_named = tf.strings.regex_full_match(words, f"<({names})([_ ].*)?>")
    return is_named & tf.strings.regex_full_match(words, TAG.pattern)


def _count(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(mask, tf.int32)


def _from_1(values: tf.Tensor, none: int = 0) -> tf.Tensor:
    return tf.concat([[none], values], 0)


def _back(numbers: tf.Tensor) -> tf.Tensor:
    return tf.maximum(0, numbers - 1)


def _latest(mask: tf.Tensor) -> tf.Tensor:
    """For each place, the last one up to it where the mask is set; else 0."""
    return tf.gather(_from_1(where(mask)), tf.cumsum(_count(mask)))


def _ends(least: tf.Tensor, owners: tf.Tensor, places: tf.Tensor, closes: tf.Tensor) -> tf.Tensor:
    """The place of each row's or cell's last closing tag."""
    closes &= owners > 0
    found = tf.math.unsorted_segment_max(places[closes], owners[closes], tf.size(least))
    return tf.maximum(least, found)
