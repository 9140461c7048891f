"""Cells and paragraphs under their headings, and the candidates nearest to a question."""

import dataclasses
import subprocess
import sys

import pytest

from nq.data.documents.bm25 import LexicalIndex
from nq.data.documents.saved_page import from_html
from nq.data.example import Span
from nq.data.windowing.markup import HeadedText
from nq.data.windowing.windows import Role
from tests.builders import ROOT, page, recipe_of

TABLE = "<table><tr><th>Year<th>Part<tr><td>1979<td>Tower<tr><td>1981<td>Floors</table>"


def passages(html):
    """Each shown candidate that holds no other, after its lead."""
    example, markup = from_html(html).example("what"), HeadedText()
    marked, candidates = markup.mark(example, training=False), example.candidates
    shown, found = [index for index in range(len(candidates)) if marked.shown[index]], []
    for index, following in zip(shown, [*shown[1:], None], strict=True):
        if following is None or candidates.starts[following] >= candidates.ends[index]:
            first, stop = marked.words.searchsorted(candidates.span(index))
            top, bottom = marked.leads[index]
            tokens = [*marked.tokens[top : min(bottom, first)], *marked.tokens[first:stop]]
            found.append(" ".join(filter(None, map(markup.spell, tokens))))
    return found


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        (TABLE, ["Year : 1979 ; Part : Tower ;", "Year : 1981 ; Part : Floors ;"]),
        (
            "<h1>Mill</h1><p>Old.<h2>Past</h2><p>Built.<ul><li>Oak<li>Elm</ul>",
            ["Old .", "Past . Built .", "Mill . Past . Oak ;", "Mill . Past . Elm ;"],
        ),
        (
            "<h1>Mill</h1><table><tr><th colspan=2>Far<tr><th>Height<td>21<tr><th>Sails<td>",
            ["Mill . Far : Height : 21 ;", "Mill . Far : Sails : ;"],
        ),
        (
            "<table><caption>Costs</caption><tr><th rowspan=2>Part<th colspan=2>Price"
            "<tr><th>Low<th>High<tr><th colspan=3>Wood<tr><th>Cap<td><td>9</table>",
            ["Costs Wood : Part : Cap : ; Price , High : 9 ;"],
        ),
        (
            "<table><tr><td>A<td>B<td>C<tr><td>1<td><ul><li>x<li>y</ul><td>3</table>",
            ["A : 1 ; B : x ; y ; ; C : 3 ;"],
        ),
        ("<table><tr><td>A<td>B<tr><td>1<td>2</table>", ["A : B ;", "1 : 2 ;"]),
        ("<table><tr><th>A<th>B<th>C<tr><td>2<td>3</table>", ["A : 2 ; B : 3 ; ;"]),
        (
            "<dl><dt>Cap<dd>The roof<dd>It turns</dl>",
            ["Cap :", "Cap : The roof ;", "Cap : It turns ;"],
        ),
        ("<h1>One</h1><p>Old.<h1>Two</h1><p>New.", ["One . Old .", "Two . New ."]),
    ],
)
def test_what_the_model_meets(html, expected):
    assert passages(html) == expected


def test_a_stored_model_meets_two_header_rows_and_the_default_recipe_more():
    rows = "".join(f"<tr><th>Part<th>{name}" for name in ("2019", "Spring", "Sacks"))
    example = from_html(f"<table>{rows}<tr><td>Rye<td>40</table>").example("what")

    def ending(markup):
        return " ".join(filter(None, map(markup.spell, markup.mark(example, False).tokens)))

    assert ending(HeadedText()).endswith("Part : Rye ; Spring , Sacks : 40 ;")
    assert ending(HeadedText(header_rows=4)).endswith("Rye ; 2019 , Spring , Sacks : 40 ;")


def test_a_ragged_row_of_nq_gets_no_headings():
    """NQ leaves out a cell that spans rows, so its place is unknown."""
    header = "<Tr> <Th> A </Th> <Th> B </Th> <Th> C </Th> </Tr>"
    example = page(f"<Table> {header} <Tr> <Td> 2 </Td> <Td> 3 </Td> </Tr> </Table>")
    assert not HeadedText().mark(example, False).is_added.any()


@pytest.fixture
def windowing(tiny):
    recipe = recipe_of("recipes/own_data.gin", tiny, params=["CandidateWindows.predict_nearest=2"])
    return recipe.windowing(recipe.vocabulary())


@pytest.mark.parametrize("crop", [None, Span(20, 36)])
def test_a_repeated_heading_is_no_answer_and_positions_are_the_pages(windowing, crop):
    example = from_html(f"<h1>Mill</h1><h2>Past</h2>{TABLE}").example("what")
    tokenized = windowing.page(dataclasses.replace(example, crop=crop), training=True)
    *_, row = windowing.windows(tokenized, training=True)
    starts = [n for n, role in enumerate(row.roles) if n and role & Role.WORD_START]
    words = [example.words[row.word_span(n, n).start] for n in starts if not row.is_tag[n]]
    assert words == ["1981", "Floors"]
    assert (row.header[0] < row.header[1]) == (crop is None)


def test_only_the_nearest_are_read_and_a_page_is_prepared_once(windowing, monkeypatch):
    document = from_html(
        "".join(f"<p>The {w} wall." for w in ("red", "brick", "owl", "fox", "oak"))
    )
    indexed, index = [], LexicalIndex.__init__
    monkeypatch.setattr(LexicalIndex, "__init__", lambda *given: indexed.append(index(*given)))
    first, second = (windowing.page(document.example(q), False) for q in ("oak or owls", "a fox"))
    assert (first.offered.tolist(), second.offered.tolist()) == ([2, 4], [0, 3])
    assert first.ids is second.ids and len(indexed) == 1
    assert len(windowing.page(document.example("oak"), training=True).offered) == 5
    document.words[2] = "fox"  # A page that has changed is prepared again.
    assert windowing.page(document.example("brick"), False).ids is not first.ids


@pytest.mark.parametrize("text", ["", "<P> </P>", "</Table> </Tr> <Td> a </H2>", "<Table> <Td> a"])
def test_broken_tags_are_passed_over(windowing, text):
    assert len(windowing.windows(windowing.page(page(text), False), False)) <= 1


def test_the_index_ranks_by_rare_terms_and_then_by_place():
    index = LexicalIndex(
        one.split() for one in ("the mill", "a mill", "Repaired sails", "", "mill")
    )
    assert index.nearest("who repairs the mill's sail", 2).tolist() == [2, 0]
    assert index.nearest("the", 9).tolist() == index.nearest("unknown", 9).tolist() == [*range(5)]
    assert LexicalIndex([["the"], []]).nearest("mill", 1).tolist() == [0]


def test_the_index_does_not_start_jax(tmp_path):
    (tmp_path / "jax").mkdir()
    (tmp_path / "jax/__init__.py").write_text("")
    (tmp_path / "jax/lax.py").write_text("def top_k(*given):\n    raise SystemExit('started')")
    code = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import jax.lax as before;"
        "from nq.data.documents.bm25 import LexicalIndex; LexicalIndex([['mill']]);"
        "import jax.lax; assert jax.lax is before"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_the_index_logs_nothing(caplog):
    assert LexicalIndex([["mill"], ["owl"]]).nearest("owls", 1).tolist() == [1]
    assert not caplog.records


@pytest.mark.parametrize("form", ["2024100{:02}", "INV100{:02}", "INV-2024-0000{:02}", "AB{}E"])
def test_the_index_keeps_ids_apart(form):
    index = LexicalIndex(["order", form.format(number), "ann"] for number in range(200))
    for number in (5, 77, 150):
        assert index.nearest(f"who placed order {form.format(number)}", 1).tolist() == [number]


def test_the_index_keeps_long_words_apart():
    index = LexicalIndex([word] for word in ("international", "internet", "internal"))
    assert index.nearest("the internet", 1).tolist() == [1]


@pytest.mark.parametrize("rows", [3, 200])
def test_rows_of_other_ids_are_not_read(rows, tiny):
    table = "".join(f"<tr><td>INV{10000 + number}<td>Ann" for number in range(rows))
    document = from_html(f"<p>Paid in May.</p><table><tr><th>Order<th>Customer{table}</table>")
    recipe = recipe_of("recipes/own_data.gin", tiny, params=["CandidateWindows.header=4"])
    windowing = recipe.windowing(recipe.vocabulary())

    def read(question):
        offered = windowing.page(document.example(question), training=False).offered.tolist()
        texts = [document.text(document.candidates.span(one)) for one in offered]
        return [text for text in texts if "\n" not in text]

    assert read("Who placed order INV10002?") == ["Paid in May.", "INV10002 | Ann"]
    assert len(read("Who placed order INV99999?")) > 2
