"""The curves, and the comparison of two runs."""

import pytest
from playwright.sync_api import expect

from nq.answers.decide import Decider, Thresholds
from nq.answers.outputs import write_outputs
from nq.reporting.questions import VERDICTS
from tests.builders import evidence, long_evidence, page, write_pages
from tests.reporting.cases import case, every_outcome, row, table

pytestmark = pytest.mark.long

SOME = list(every_outcome(2))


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
    for meaning in VERDICTS.values():
        expect(tab.get_by_text(meaning)).to_be_visible()
    expect(tab.locator("#long-curve .key li").first).to_contain_text("0, on the scores shown")


def test_every_count_of_a_comparison_leads_to_so_many_questions(report, visit):
    tab = visit(report(SOME, pair=True))
    counts = tab.locator("#breakdowns td button").all()
    assert len(counts) > 2 * len(VERDICTS) + 12
    for count in counts:
        count.click()
        expect(tab.locator("article")).to_have_count(int(count.inner_text()))
        tab.click("#clear")


def test_each_menu_names_its_run(report, visit):
    tab = visit(report(SOME, pair=True))
    tab.locator("#outcomes tr", has_text="but none was given").locator("td button").last.click()
    expect(tab.locator("label:has(.is-set)")).to_contain_text("Outcome of B")
    expect(tab.locator(".of-run-1 .verdict")).to_have_text(["missed"] * 16)
    tab.locator("label", has_text="Outcome of A").nth(1).locator("select").select_option("right")
    expect(tab.locator("#count")).to_have_text(
        "2 of 20 questions. Outcome of A: right. Outcome of B: missed."
    )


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
