"""Whatever is cut, no word is lost without a count, and no mark is lost at all."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from nq.data.example import Span
from nq.data.readers.reading import Source, read_examples
from nq.reporting.excerpts import excerpt
from tests.reporting.cases import items, row, table

NAMES = ["P", "Table", "Tr", "Td", "Th", "Ul", "Ol", "Li", "Dl", "Dt", "Dd", "H2"]
TAGS = [f"<{slash}{name}>" for name in NAMES for slash in ("", "/")] + ['<Td_colspan="3">']
CHILDREN = {"table": {"caption", "tr"}, "tr": {"td", "th"}}


def walk(nodes):
    for node in nodes:
        yield node
        if not isinstance(node, str):
            yield from walk(node[2:])


def elements(nodes, tag):
    return [node for node in walk(nodes) if not isinstance(node, str) and node[0] == tag]


def texts(nodes):
    return [node for node in walk(nodes) if isinstance(node, str)]


def whole(text, marks=()):
    words = text.split()
    return excerpt(words, Span(0, len(words)), marks)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(TAGS) | st.integers(1, 120), min_size=1, max_size=90), st.data())
def test_any_tags_give_sound_tables_and_all_the_marks(parts, data):
    words = [word for part in parts for word in ([part] if part in TAGS else [""] * part)]
    words = [word or f"w{index}" for index, word in enumerate(words)]
    places = st.integers(0, len(words) - 1)
    start, last = sorted(data.draw(st.tuples(places, places)))
    marks = [Span(one, one + 3) for one in data.draw(st.lists(places, max_size=3))]
    nodes = excerpt(words, Span(start, last + 1), [marks], around=Span(0, len(words)))

    shown = [int(one) for one in re.findall(r"w(\d+)", " ".join(texts(nodes)))]
    assert shown == sorted(set(shown))
    wanted = {i for mark in marks for i in range(*mark) if start <= i <= last}
    marked = " ".join(texts(elements(nodes, "mark"))).split()
    assert {words[i] for i in wanted} - set(TAGS) <= set(marked)
    is_whole = {i for i in range(start, last + 1) if words[i] not in TAGS} <= set(shown)
    assert is_whole or any(text.endswith("left out") for text in texts(nodes))
    for tag, allowed in CHILDREN.items():
        assert all(child[0] in allowed for one in elements(nodes, tag) for child in one[2:])


def test_deep_nesting_keeps_its_text():
    nodes = whole("<Ul> <Li> " * 2000 + "deep " + "</Li> </Ul> " * 2000 + "<P> after </P>")
    assert texts(nodes) == ["deep", "after"] and nodes[-1] == ["p", {}, "after"]


def test_words_on_each_side_of_a_stray_tag_stay_apart():
    assert whole("<P> one </Td> two <Tr> three </P>") == [["p", {}, "one two three"]]


def test_a_row_with_no_table_is_given_one():
    assert whole(row("a")) == [["table", {}, ["tr", {}, ["td", {}, "a"]]]]


def test_a_cut_keeps_the_heading_of_a_section_and_the_term_of_a_definition():
    rows = [row(f"<Th> name{n}", f"value{n}") for n in range(40)]
    rows.insert(20, row('<Td_colspan="2"> The film'))
    text = f"<Table> {' '.join(rows)} </Table>"
    place = text.split().index("value30")
    kept = texts(whole(text, [[Span(place, place + 1)]]))
    assert kept[6:10] == ["17 rows left out", "The film", "9 rows left out", "name29"]
    text = "<Dl> <Dt> Cap </Dt> <Dd> roof </Dd> <Dt> Sweep </Dt> <Dd> sail </Dd> </Dl>"
    words = text.split()
    nodes = excerpt(words, Span(10, 13), [], around=Span(0, len(words)))
    assert texts(nodes) == ["2 items left out", "Sweep", "sail"]


def test_a_long_cell_is_cut_within_its_row():
    long = items("Ul", *(f"item{n}" for n in range(30)))
    (_, drawn) = elements(whole(table("abc", row("word " * 90, long, "last"))), "tr")
    first, second, third = (texts([cell]) for cell in drawn[2:])
    assert (first[1:], second[2:], third) == (
        ["40 words left out"],
        ["item2", "27 items left out"],
        ["last"],
    )


def test_real_tables_keep_count_of_their_rows(real_data):
    checked = 0
    for page in read_examples(Source.of(str(real_data / "nq/train-16.jsonl"))):
        for index in range(len(page.candidates)):
            words = list(page.words[slice(*(span := page.candidates.span(index)))])
            if words[0] == "<Table>" and words.count("<Table>") == 1:
                rows = elements(excerpt(page.words, span, []), "tr")
                gaps = [texts([one])[0] for one in rows if one[1].get("class") == "gap"]
                left_out = sum(int(gap.split()[0].replace(",", "")) for gap in gaps)
                assert len(rows) - len(gaps) + left_out == words.count("<Tr>")
                checked += bool(gaps)
    assert checked > 10
