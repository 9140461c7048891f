"""Files of questions, and what a reply shows."""

import gzip
import itertools

import numpy as np
import pytest

from nq.answers.confidence import FEATURES, Calibration
from nq.answers.decide import VETOED, Decider
from nq.answers.evidence import Answer
from nq.asking.answerer import Reply
from nq.asking.reply import answers_after
from nq.data.documents.document import Document
from nq.data.documents.saved_page import from_html, read_page
from nq.data.example import Candidates, Span
from nq.data.readers.question_lists import listed_questions, read_questions
from nq.data.words import TAG
from nq.system.errors import NqError
from tests.builders import ROOT, evidence, long_evidence, short_evidence

MILL = read_page(str(ROOT / "docs/examples/mill.html"))


def answer_at(document, word, short_score=1.0):
    span = Span(place := document.words.index(word), place + 1)
    long = document.candidates.span(document.candidates.around(span)[0])
    return Answer(long=long, long_score=1.0, shorts=(span,), short_score=short_score)


def test_start_and_end_are_in_the_text_that_show_page_prints():
    odd = from_html(
        "<h2>A  b</h2><h3>c</h3><table><tr><td><td><ul><li>x<li>“y”</ul></table>é z<h2>e"
    )
    for document in (MILL, odd):
        for place, word in enumerate(document.words):
            if not TAG.fullmatch(word):
                answer = Answer(long_score=-1, shorts=(Span(place, place + 1),), short_score=1)
                reply = Reply.of("", document, answer)
                assert str(document)[reply.start : reply.end] == reply.short_answer
    reply = Reply.of("", MILL, answer_at(MILL, "1931", short_score=-1))
    assert (str(MILL)[reply.start : reply.end], reply.heading) == (reply.long_answer, "History")


def test_a_big_table_is_shown_by_the_rows_that_matter():
    reply = Reply.of("", MILL, answer_at(MILL, "Larch"))
    assert reply.passage.splitlines() == [
        "Year | Part       | Material  | Cost",
        "[... 3 rows]",
        "1987 | Windshaft  | Cast iron | £9,800",
        "1990 | Sails      | [[Larch]] | £31,000",
        "1994 | Millstones | Quartz    | £7,200",
        "[... 2 rows]",
    ]
    assert len(reply.long_answer.splitlines()) == 9 and reply.passage in str(reply)
    unmarked = Reply.of("", MILL, answer_at(MILL, "Larch", short_score=-1))
    assert unmarked.passage == reply.passage.replace("[[Larch]]", "Larch    ")
    small = Reply.of("", MILL, answer_at(MILL, "metres"))
    assert (small.passage.splitlines()[:2], small.heading) == (
        ["Type   | Tower mill", "Height | 21 [[metres]]"],
        "Far Mill",
    )
    items = from_html("<ul>" + "".join(f"<li>n{number}" for number in range(9)))
    assert Reply.of("", items, answer_at(items, "n8")).passage == "[... 7 items]\nn7\n[[n8]]"


def test_a_cut_list_keeps_the_term_of_a_definition():
    terms = from_html("<dl><dt>Cap" + "".join(f"<dd>n{number}" for number in range(9)))
    passage = Reply.of("", terms, answer_at(terms, "n8")).passage
    assert passage == "Cap\n[... 7 items]\nn7\n[[n8]]"


def test_a_row_that_is_no_candidate_is_still_shown():
    """NQ does not list every row."""
    whole = from_html("<table><tr><td>a<td>b<tr><td>c<td>d<tr><td>e<td>f</table>")
    starts, ends = (np.delete(one, 2) for one in (whole.candidates.starts, whole.candidates.ends))
    document = Document(whole.words, whole.shown, Candidates.of(starts, ends))
    assert Reply.of("", document, answer_at(document, "f")).passage == "a | b\nc | d\ne | [[f]]"


OUTPUT = """<table><caption>Output</caption>
<tr><th rowspan=2>No<th rowspan=2>Mill<th colspan=2>Sacks a year<th rowspan=2>Grain
<tr><th>1901<th>1902 <tr><th colspan=5>All the mills on the northern bank of the river
<tr><td><td>風車<td colspan=2>shut<td>Oats
<tr><td><td>Far<td><td>309<td><ul>{}</ul></table>"""


def test_cells_stand_under_their_headings():
    document = from_html(OUTPUT.format("".join(f"<li>{grain}" for grain in "abcdefg")))
    reply = Reply.of("", document, answer_at(document, "c"))
    assert reply.passage.splitlines() == [
        "Output",
        "No | Mill | Sacks a year | Grain",
        "No | Mill | 1901 | 1902  | Grain",
        "All the mills on the northern bank of the river",
        "   | 風車 | shut         | Oats",
        "   | Far  |      | 309   | a; b; [[c]]; d; e; f; g",
    ]
    assert reply.long_answer.splitlines()[4] == "| 風車 | shut | | Oats"


def test_a_row_comes_with_its_header_and_a_span_is_marked_in_each_cell():
    start = MILL.words.index("1990")
    row = MILL.candidates.span(MILL.candidates.around(Span(start, start + 1))[-1])
    answer = Answer(long=row, long_score=1, shorts=(Span(start, start + 4),), short_score=1)
    assert Reply.of("", MILL, answer).passage.splitlines() == [
        "Year     | Part      | Material | Cost",
        "[[1990]] | [[Sails]] | Larch    | £31,000",
    ]


def test_a_table_too_wide_for_a_terminal_names_each_cell():
    document = from_html(OUTPUT.format("<li>" + "rye " * 30))
    assert Reply.of("", document, answer_at(document, "309")).passage.splitlines() == [
        "Output",
        "All the mills on the northern bank of the river",
        "Mill: 風車 | Sacks a year: shut | Grain: Oats",
        "Mill: Far | Sacks a year, 1902: [[309]] | Grain:" + " rye" * 30,
    ]


WIDE_ROW = "<tr><td>Far<td>" + "rye " * 30


@pytest.mark.parametrize(
    ("rows", "word", "starts"),
    [
        (f"<tr><th>Mill<th>Grain{WIDE_ROW}", "Mill", ["[[Mill]] | Grain", "Far      | rye"]),
        (f"<tr><td>Low<td>oats<td>2{WIDE_ROW}<td>3", "Far", ["Low     | oats", "[[Far]] | rye"]),
        (
            f"<tr><th>Mill<th>Grain<tr><th>Low<th>oats{WIDE_ROW}",
            "Far",
            ["Mill    | Grain", "Low     | oats", "[[Far]] | rye"],
        ),
        (
            f"<tr><th>Mill<th>Grain{WIDE_ROW * 9}<tr><th>All<th>900",
            "900",
            ["[... 8 rows]", "Mill: Far | Grain: rye", "Mill: All | Grain: [[900]]"],
        ),
        (
            f"<tr><th>Mill<th>Grain{WIDE_ROW}<tr><td colspan=2>A note",
            "note",
            ["Mill: Far | Grain: rye", "A [[note]]"],
        ),
    ],
    ids=["a marked header", "no header", "data in th", "a total", "a note across"],
)
def test_only_a_sure_heading_names_a_cell(rows, word, starts):
    document = from_html(f"<table>{rows}</table>")
    lines = Reply.of("", document, answer_at(document, word)).passage.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


def test_a_score_just_under_the_threshold_is_not_printed_as_zero():
    assert "(score -0.004)" in str(Reply.of("", MILL, Answer(long_score=-0.004, short_score=-1)))
    assert "(score -0.04): none" in str(Reply.of("", MILL, answer_at(MILL, "1931", -0.04)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.txt", "When, and why?\n\n Café? ".encode()),
        ("q.txt", "When, and why?\r\nCafé?\r\n".encode("utf-16")),
        ("q.txt.gz", gzip.compress("\ufeffWhen, and why?\rCafé?".encode(), mtime=0)),
        ("q.csv", 'id,Question\n1,"When, and why?"\n2,Café?\n'.encode()),
        ("q.jsonl", '{"question": "When, and why?"}\n{"question": "Café?", "id": 2}'.encode()),
    ],
)
def test_a_file_of_questions(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert [text for text, _ in read_questions(str(tmp_path / name))] == ["When, and why?", "Café?"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.txt", "\n", "holds no question"),
        ("q.csv", "id,query\n1,When?", "q.csv:1: needs a header with the column question"),
        ("q.jsonl", '{"question": "When?"}\n{"q": "Why?"}', "q.jsonl:2: needs a `question`"),
        ("q.jsonl", '"question": "When?"}\n{"question": "Why?"}', "q.jsonl:1: "),
        ("q.txt", "When was the mill built?\nWho owns it?\nWhy\0?", "q.txt:3: is not text"),
    ],
)
def test_a_bad_file_of_questions(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(NqError, match=message):
        read_questions(str(tmp_path / name))


def test_runners_up_say_something_new_and_share_what_probability_is_left():
    spans = [(1, 3, "the Oak"), (2, 3, "Oak"), (11, 13, "The oak"), (15, 16, "Elm"), (5, 6, "Ash")]
    shorts = [short_evidence(a, b, 2.0 - n / 9, text=text) for n, (a, b, text) in enumerate(spans)]
    found = evidence([long_evidence(0, 2), long_evidence(1, 1)], shorts)
    weights = tuple(float(n == 4) for n in range(FEATURES + 1))  # of the span's score
    rule = Calibration(long_weights=weights, short_weights=weights)
    decider = Decider(link="long_around_short", rules=(rule,))
    (best,) = decider.decide([found])
    answers = [best, *answers_after(best, found, decider)]
    assert [one.shorts[0] for one in answers] == [(1, 3), (15, 16), (5, 6)]
    probabilities = [one.short_probability for one in answers]
    assert sum(probabilities) < 1 and all(a > b for a, b in itertools.pairwise(probabilities))


def test_questions_keep_their_ids(tmp_path):
    (tmp_path / "q.csv").write_text("ID,question\n007,When?\n,Why?\n")
    (tmp_path / "q.jsonl").write_text('{"id": "007", "question": "When?"}\n{"question": "Why?"}')
    rows = [{"id": "007", "question": "When?"}, {"id": float("nan"), "question": "Why?"}]
    for given in (tmp_path / "q.csv", tmp_path / "q.jsonl", rows):
        assert listed_questions(given) == [("When?", "007"), ("Why?", None)]


@pytest.mark.parametrize(
    ("html", "question", "marked"),
    [
        (
            "<p>It opens at 9 a.m. daily. Dogs, e.g. guide dogs, may enter. Tea is sold.",
            "Can I bring a dog?",
            "daily. [[Dogs, e.g. guide dogs, may enter.]] Tea",
        ),
        (
            "<ul><li>Tea is sold<li>No dogs<li>Parking is free</ul>",
            "Is parking free?",
            "[[Parking is free]]",
        ),
        (
            "<table><tr><th>Part<th>Wood<tr><td>Cap<td>Oak<tr><td>Sails<td>Larch</table>",
            "Are the sails of wood?",
            "[[Sails]] | [[Larch]]",
        ),
    ],
)
def test_a_yes_no_question_gets_the_deciding_words_and_no_verdict(html, question, marked):
    document = from_html(html)
    answer = Answer(long=document.candidates.span(0), long_score=1, short_score=VETOED)
    reply = Reply.of(question, document, answer)
    assert marked in reply.passage and reply.passage.count("[[") == marked.count("[[")
    assert (reply.short_answer, reply.lacks_verdict) == (None, True) and "no verdict" in str(reply)
    other = Reply.of(f"Why, {question.split(maxsplit=1)[1]}", document, answer)
    assert "[[" not in other.passage and not other.lacks_verdict
