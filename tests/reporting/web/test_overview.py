"""The curves, and the comparison of two runs."""

import re

import pytest
from playwright.sync_api import expect

from nq.answers.decide import Decider, Thresholds
from nq.answers.evidence import Answer
from nq.answers.outputs import write_outputs
from nq.data.documents.saved_page import read_page
from nq.data.example import Span
from nq.reporting.questions import VERDICTS
from tests.builders import evidence, long_evidence, page, write_pages
from tests.reporting.cases import (
    CASES,
    FIRST_ID,
    case,
    every_outcome,
    row,
    table,
    write_inputs,
    write_own_run,
)

pytestmark = pytest.mark.long

SOME = list(every_outcome(2))


def counts_in(tab, panel):
    """Each row's name, with its counts."""
    return tab.locator(f"{panel} tbody tr").evaluate_all("""rows => Object.fromEntries(rows.map(
        (row) => [row.querySelector("button").dataset.option,
                  [...row.querySelectorAll("td button")].map((count) => +count.innerText)]))""")


def test_the_headline_scores_are_called_f1(report, visit):
    expect(visit(report(SOME)).locator("#scores tbody th")).to_contain_text(["F1"] * 4)


def test_questions_that_a_run_lacks_have_their_own_outcome(report, visit, tmp_path):
    gold, first, second = write_inputs(tmp_path, SOME)
    lines = (tmp_path / "first").read_text().splitlines(keepends=True)
    (tmp_path / "first").write_text("".join(lines[:10]))
    tab = visit(report(gold=gold, evidence=first, compare_to=second))
    of_a = {name: a for name, (a, _) in counts_in(tab, "#outcomes").items() if a}
    assert of_a == dict.fromkeys(CASES, 1) | {"not run": 10}
    expect(tab.locator("#inputs .caveat")).to_have_text([re.compile("A's .* 10 of the 20")])
    compared = counts_in(tab, "#comparison")
    assert compared["not compared"] == [10] * 3 and compared["both are right"][0] == 1
    tab.select_option("#outcome-a", "any error")
    expect(tab.locator("article")).to_have_count(8)


def test_an_answer_that_is_not_in_its_page_is_listed(report, visit, tmp_path):
    (tmp_path / "page.html").write_text("<p>It was built in 1850 of brick.")
    rows = ["who,Who built it?,page.html,Ann Lee", "when,When?,page.html,1850"]
    rows += ["why,Why?,page.html,For flour"]
    (tmp_path / "asked.csv").write_text("\n".join(["id,question,document,answer", *rows]))
    document = read_page(str(tmp_path / "page.html"))

    def saying(word):
        start, long = document.words.index(word), document.candidates.span(0)
        return Answer(long=long, long_score=1, shorts=(Span(start, start + 1),), short_score=1)

    first = write_own_run(tmp_path / "a", dict.fromkeys(["who", "when", "why"], saying("1850")))
    second = write_own_run(tmp_path / "b", dict.fromkeys(["who", "when"], saying("brick")))
    tab = visit(report(gold=tmp_path / "asked.csv", evidence=first, compare_to=second))
    expect(tab.locator("#inputs")).to_contain_text("3 questions from")
    expect(tab.locator(".caveat")).to_contain_text(["1 of the 3", "2 of the 3"])
    expect(tab.locator("#scores td").first).to_contain_text("0.333")
    found = {name: row for name, row in counts_in(tab, "#outcomes").items() if any(row)}
    assert found == {
        "right": [1, 0],
        "wrong span": [0, 1],
        "gold not in page": [2, 1],
        "not run": [0, 1],
    }
    assert counts_in(tab, "#by-type") == {"not in page": [2], "one-span": [1]}
    tab.select_option("#outcome-b", "gold not in page")
    expect(tab.locator("article q")).to_have_text(["Ann Lee", "1850", "brick"])
    expect(tab.locator("mark.second", has_text="brick")).to_be_visible()


def test_a_comparison_tells_right_blanks_from_right_answers(report, visit):
    tab = visit(report(SOME[:10], pair=True))
    found = counts_in(tab, "#comparison")
    assert found["only B is right"] == found["only B is right, by a blank"] == [1, 1, 1]
    assert found["only A is right"] == found["only A is right, by an answer"] == [1, 5, 1]
    assert found["only B is right, by an answer"] == found["only A is right, by a blank"] == [0] * 3
    tab.get_by_role("button", name="only B is right, by a blank", exact=True).click()
    expect(tab.locator(".verdict")).to_have_text(["spurious", "rightly blank"])


@pytest.mark.parametrize("width", [1280, 390])
def test_a_link_into_a_comparison_names_the_runs(width, report, visit):
    tab = visit(f"{report(SOME, pair=True)}#question={FIRST_ID + 12}", width)
    for name in ("A: first", "B: second"):
        expect(tab.get_by_text(name, exact=True)).to_be_in_viewport(ratio=1)


def test_a_curve_has_axis_titles_a_legend_and_its_threshold(report, visit, tmp_path):
    text = "<P> a b c d e f g h </P>"
    pages = [page(text, long=0, example_id=number) for number in range(4)]
    found = [evidence([long_evidence(0, score)], example_id=score) for score in range(4)]
    for name, long in (("a", 2.5), ("b", -0.001)):
        write_outputs(str(tmp_path / name), found, Decider(thresholds=Thresholds(long=long)))
    runs = {"evidence": tmp_path / "a/evidence.jsonl", "compare_to": tmp_path / "b/evidence.jsonl"}
    tab = visit(report(gold=write_pages(tmp_path / "gold", pages), **runs))
    for curve in ("#long-curve", "#short-curve"):
        expect(tab.locator(f"{curve} .axis")).to_have_text(["Recall", "Precision"])
    expect(tab.locator("#long-curve .key li")).to_have_text(
        [
            "A: threshold 2.50 precision 1.000, recall 0.250",
            "B: threshold \u22120.001 precision 1.000, recall 1.000",
        ],
        use_inner_text=True,
    )


def test_nothing_is_said_only_in_a_tooltip(report, visit):
    tab = visit(report(SOME, pair=True))
    expect(tab.locator("body [title], svg title")).to_have_count(0)
    for name in CASES:
        expect(tab.get_by_text(VERDICTS[name])).to_be_visible()
    expect(tab.locator("#long-curve .key li").first).to_contain_text("0, on the scores shown")


@pytest.mark.parametrize("view", ["", "outcome-b=missed&kind=paragraph&search=short"])
def test_every_count_of_a_comparison_leads_to_so_many_questions(view, report, visit):
    tab = visit(address := f"{report(SOME, pair=True)}#{view}")
    counts = tab.locator("#breakdowns td button").all()
    assert len(counts) > 2 * len(VERDICTS) + 12
    for count in counts:
        promised = int(count.inner_text())
        count.dispatch_event("click")
        expect(tab.locator("article")).to_have_count(promised)
        tab.goto(address)


def test_each_menu_names_its_run(report, visit):
    tab = visit(report(SOME, pair=True))
    tab.locator("#outcomes tr", has_text="but none was given").locator("td button").last.click()
    expect(tab.locator("label:has(.is-set)")).to_contain_text("Outcome of B")
    expect(tab.locator(".of-run-1 .verdict")).to_have_text(["missed"] * 16)
    tab.locator("label", has_text="Outcome of A").nth(1).locator("select").select_option("right")
    expect(tab.locator("#count")).to_have_text(
        "2 of 20 questions. Outcome of A: right. Outcome of B: missed."
    )
    tab.get_by_role("button", name="missed", exact=True).click()
    expect(tab.locator("#count")).to_have_text("2 of 20 questions. Outcome of A: right.")


def test_long_and_short_answers_are_compared_by_themselves(report, visit):
    tab = visit(report(SOME[:10], pair=True))
    only_a = ["right", "wrong span", "overlapping span", "missed short", "spurious short"]
    for menu, option, outcomes in (
        ("#long", "only A is right", only_a),
        ("#short", "only A is right", ["right"]),
        ("#long", "only B is right", ["spurious"]),
        ("#short", "only B is right", ["spurious short"]),
        ("#both", "both are right", ["rightly blank"]),
    ):
        tab.select_option(menu, option)
        expect(tab.locator(".of-run-0 .verdict")).to_have_text(outcomes)
        tab.click("#clear")


@pytest.mark.parametrize(("width", "height"), [(390, 844), (844, 390), (768, 1024)])
def test_a_comparison_fits_a_small_screen(width, height, report, visit):
    wide = table([f"Heading{n}" for n in range(20)], row(*["value"] * 20))
    cases = [case("a" * 200, f"<P> {'b' * 300} </P>", said=["b" * 300]), case("c", wide), *SOME]
    tab = visit(report(cases, pair=True), width, height)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    tab.locator("article").nth(10).scroll_into_view_if_needed()
    expect(tab.locator("#search")).to_be_in_viewport()
    pinned = tab.evaluate("""Math.max(...[...document.querySelectorAll('#bar *')].map(
        (node) => node.getBoundingClientRect().bottom))""")
    assert pinned < height / 7
