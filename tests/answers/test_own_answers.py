"""Answers in a user's own documents: the right cell, a whole figure, and no stray mark."""

import dataclasses

import numpy as np
import pytest

from nq.answers.cells import with_cells
from nq.answers.confidence import YesNoQuestions
from nq.answers.decide import Decider
from nq.answers.evidence import Evidence, LongEvidence, ShortEvidence, candidate_of, span_text
from nq.answers.whole_answers import rank_together, with_whole_answers
from nq.data.documents.saved_page import from_html
from nq.data.example import Span
from nq.data.readers.reading import Source, read_examples
from tests.builders import recipe_of
from tests.data.documents.test_grid import table

ACCOUNTS = table(
    " | Year to June*2 | ",
    " | 2021 | 2020 | Increase",
    "Far Mill | | | ",
    "Grain sales (in thousands) | $610 | $590 | $20",
    "Grain sales to other mills | 75 | 70 | 5",
    "Cost of each sack | 12 | 11 | 1",
    "Net result | $41 | $(17) | $58",
    "Near Mill | | | ",
    "Net result | 9 | 8 | 1",
)


def read(document, question, *found):
    """A reader's evidence. Each of `found` is some words of the page, the best first."""
    example, shorts = document.example(question), []
    for number, text in enumerate(found):
        words = text.split()
        start = next(n for n in range(999) if document.words[n : n + len(words)] == words)
        span = Span(start, start + len(words))
        within = tuple(candidate_of(example, index) for index in example.candidates.around(span))
        fields = {"text": span_text(example, span), "within": within, "probability": 0.5}
        shorts.append(ShortEvidence(spans=(span,), score=10.0 - 3 * number, **fields))
    long = LongEvidence(candidate=shorts[0].within[-1], score=1.0, logit=1.0, probability=0.5)
    fields = {"example_id": "0", "question": example.question, "read": ()}
    return Evidence(longs=(long,), shorts=tuple(shorts), **fields), example


def texts(document, evidence):
    return [document.text(short.spans[0]) for short in evidence.shorts]


@pytest.mark.parametrize(
    ("question", "by_reader", "expected"),
    [
        ("What were the grain sales in 2020?", "70", "$590"),
        ("What were the grain sales to other mills in 2020?", "590", "70"),
        ("What was Far Mill's net result in 2020?", "8", "$(17)"),
        ("What was Near Mill's net result in 2021?", "41", "9"),
        ("What was the COES in 2021?", "75", "12"),
        ("By how much did grain sales grow?", "5", "$20"),
        # The reader tells the column, where the question's words do not.
        ("What were the grain sales a year earlier?", "70", "$590"),
        ("What were the grain sales in 2021?", "Grain sales", "$610"),
    ],
)
def test_headings_choose_the_row_in_a_table_of_figures(question, by_reader, expected):
    evidence = with_cells(*read(ACCOUNTS, question, by_reader, "610"))
    assert texts(ACCOUNTS, evidence)[0] == expected
    assert [around.tag for around in evidence.shorts[0].within] == ["<Table>", "<Tr>"]


def test_only_a_cell_that_the_question_names_is_surer_than_the_reader():
    def score(question):
        return with_cells(*read(ACCOUNTS, question, "70")).shorts[0].score

    assert score("What were the grain sales in 2020?") > 10
    assert score("What were the sales in 2020?") == 10
    assert score("Who made the grain sales?") < 10


COSTS = table(
    " | 2021 | 2020",
    "Costs: | | ",
    "Repairs | - | 45",
    "Sacks | 100 | 90",
    "Total costs | 100 | 135",
)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What were the costs in 2020?", ["135"]),
        ("What were the repairs in 2021?", []),
        ("What were the repairs in 2015?", []),
        ("What were the wages in 2020?", ["45"]),  # as the reader has it
    ],
)
def test_no_figure_is_given_that_the_headings_rule_out(question, expected):
    assert texts(COSTS, with_cells(*read(COSTS, question, "45")))[:1] == expected


def test_a_table_of_words_is_left_to_the_reader():
    staff = table("Name | Post | Born", "Ann | miller | 1901", "Bo | carter | 1905")
    evidence, example = read(staff, "What post came after Ann's?", "carter", "miller")
    assert with_cells(evidence, example) == evidence


def test_a_row_far_down_a_long_table_is_found():
    long = table("Item | 2021 | 2020", *(f"Part p{n} | {n}.1 | {n}.2" for n in range(500)))
    evidence = with_cells(*read(long, "What did part p431 cost in 2020?", "7.2"))
    assert texts(long, evidence)[0] == "431.2" and len(evidence.shorts) < 15


@pytest.mark.parametrize(
    ("html", "found", "expected"),
    [
        ("<table><tr><td>Loss<td>$(348)", ["348", "$ ( 348", "$"], ["$(348)"]),
        ("<table><tr><td>Fall<td>-0.5 %", ["0.5"], ["-0.5 %"]),
        ("<table><tr><td>Built<td>1874 (rebuilt)", ["1874"], ["1874"]),
        ("<p>It rose (by 5%).", ["5"], ["5"]),
        ("<p>It is <del>240</del> 195 pounds.", ["~ ~ 240 ~ ~ 195 pounds", "240"], ["195 pounds"]),
        ("<p>In ~2 weeks, by May <s>or June</s> now", ["May ~ ~ or", "or June ~ ~"], ["May"]),
        ("<p>About ~5 to ~6, or ~7 to ~8", ["6"], ["6"]),
        ("<p>Oak, or elm", [",", "elm"], ["elm"]),
    ],
)
def test_an_answer_is_whole_current_and_more_than_a_mark(html, found, expected):
    document = from_html(html)
    assert texts(document, with_whole_answers(*read(document, "what", *found))) == expected


def test_a_list_answers_for_the_line_that_announces_it():
    document = from_html("<p>Each carter needs:<ul><li>a rope<li>a lamp</ul>")
    evidence = with_whole_answers(*read(document, "What does a carter need?", ":", "carter"))
    assert [long.candidate.tag for long in evidence.longs] == ["<Ul>", "<P>"]
    assert not evidence.shorts and rank_together(*evidence.longs)
    evidence = with_whole_answers(*read(document, "Who needs a rope?", "carter", ":"))
    assert [long.candidate.tag for long in evidence.longs] == ["<P>", "<Ul>"]


@pytest.mark.parametrize("is_own", [True, False])
def test_the_decoder_leaves_the_pages_of_nq_as_they_are(tiny, is_own):
    recipe = recipe_of("joint.gin", tiny, params=["JointHead.types = None"])
    document = from_html("<table><tr><td>Loss<td>$(348)")
    example = dataclasses.replace(document.example("what"), is_from_document=is_own)
    windowing = recipe.windowing(recipe.vocabulary())
    (window,) = windowing.windows(page := windowing.page(example, False), False)
    logits = np.zeros(len(window.input_ids()), np.float32)
    logits[len(page.prefix) + np.flatnonzero(page.words == document.words.index("("))] = 9
    evidence = recipe.decoder.decode(
        page, [window], [{"start": logits, "end": logits}], recipe.head
    )
    assert (texts(document, evidence)[0] == "(") != is_own


def test_a_label_without_its_signs_counts_the_whole_figure_as_right(tmp_path):
    (tmp_path / "a.html").write_text("<table><tr><td>Loss<td>$(348)")
    (tmp_path / "q.csv").write_text("id,question,document,answer\n1,What loss?,a.html,348\n")
    (example,) = read_examples(Source.of(str(tmp_path / "q.csv")))
    labels = {"".join(example.words[slice(*label.shorts[0])]) for label in example.annotations}
    assert labels == {"348", "$(348)"}


PLANS = from_html(
    "<h1>Far Mill</h1><table><tr><th>Service<th>Summer<th>Winter<th>Price"
    "<tr><td>Guided tour<td>Yes<td>No (closed)<td>Five"
    "<tr><td>Guided tour for schools<td>\u2713<td>\u2713<td>Three</table>"
    "<table><tr><td>Wheelchair access<td>Yes<tr><td>Free parking<td>No</table>"
)


@pytest.mark.parametrize(
    ("question", "by_reader", "verdict"),
    [
        ("Is there a guided tour in winter?", "Five", "NO"),
        ("Does Far Mill offer guided tours in summer?", "Three", "YES"),
        ("Is there a guided tour for schools in winter?", "Five", "YES"),
        ("Is parking free?", "Wheelchair", "NO"),
        ("Is there a guided tour?", "Five", "NONE"),
        ("Is there a guided tour in spring?", "Five", "NONE"),
        ("Is there a guided tour in French in summer?", "Five", "NONE"),
        ("Is there no guided tour in winter?", "Five", "NONE"),
        ("Is there a guided tour in summer and winter?", "Five", "NONE"),
        ("Is there parking?", "Wheelchair", "NONE"),
        ("What is a guided tour in summer?", "Five", "NONE"),
    ],
)
def test_a_cell_that_says_yes_or_no_is_the_answer(question, by_reader, verdict):
    evidence = with_whole_answers(
        with_cells(*(found := read(PLANS, question, by_reader))), found[1]
    )
    (answer,) = Decider(link="long_around_short", rules=(YesNoQuestions(),)).decide([evidence])
    assert answer.yes_no == verdict and (verdict == "NONE" or answer.short_score > 0)


SAILS = from_html("<p>The mill has had three kinds of sail:<ul><li>Common<li>Spring<li>Patent</ul>")


@pytest.mark.parametrize(
    ("question", "by_reader", "is_for_list"),
    [
        ("What kinds of sail has the mill had?", "three", True),
        ("Which sails has the mill had?", "three kinds", True),
        ("What are the kinds of sail?", "three", True),
        ("How many kinds of sail has it had?", "three", False),
        ("What is the number of kinds of sail?", "three", False),
    ],
)
def test_a_question_for_a_list_gets_the_list_and_not_its_count(question, by_reader, is_for_list):
    evidence = with_whole_answers(*read(SAILS, question, by_reader, "mill"))
    assert texts(SAILS, evidence) == ([] if is_for_list else [by_reader, "mill"])
    assert evidence.longs[0].candidate.tag == ("<Ul>" if is_for_list else "<P>")


@pytest.mark.parametrize(
    ("rows", "question"),
    [
        ("<th>Plan<th>Pro<th>Pro Plus<tr><td>Audit log<td>Extra<td>Yes", "Has Pro an audit log?"),
        ("<td>Tour<td>Some<tr><td>Tour for schools<td>Yes", "Is there a tour?"),
        ("<th>Dish<th>Gluten-free<tr><td>Risotto<td>Yes", "Does risotto have gluten?"),
        ("<th>Land<th>Visa not required<tr><td>Peru<td>Yes", "Is a visa required for Peru?"),
        ("<td>C<td>Yes<tr><td>Go<td>No", "Is C++ supported?"),
        ("<td>PDF to Word<td>Yes<tr><td>Scans<td>No", "Is Word to PDF supported?"),
    ],
)
def test_a_cell_about_something_else_gives_no_verdict(rows, question):
    evidence = with_cells(*read(from_html(f"<table><tr>{rows}</table>"), question, "Yes"))
    assert {short.yes_no for short in evidence.shorts} == {"NONE"}


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        (
            "The notice is three months, as follows:",
            "What is the notice in months?",
            "three months",
        ),
        ("The van takes 12 volt batteries.", "What batteries does the van take?", "12 volt"),
    ],
)
def test_a_number_that_counts_no_list_stays(text, question, answer):
    document = from_html(f"<p>{text}")
    assert texts(document, with_whole_answers(*read(document, question, answer))) == [answer]


@pytest.mark.parametrize(
    ("question", "is_kept"),
    [("How many sails are set?", False), ("What is the step's number?", True)],
)
def test_the_number_of_an_item_is_no_quantity(question, is_kept):
    steps = from_html("<ol><li>Turn the cap<li>Set four sails</ol>")
    assert texts(steps, with_whole_answers(*read(steps, question, "2", "four"))) == [
        "2"
    ] * is_kept + ["four"]
