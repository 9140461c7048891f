"""How a question, its answers and its passages are drawn."""

import dataclasses
import itertools
import json

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect

from nq.answers.evidence import Answer
from nq.data.documents.saved_page import read_page
from nq.data.example import Annotation, Candidates, Span
from tests.builders import short_evidence
from tests.reporting.cases import (
    FIRST_ID,
    HOSTILE,
    case,
    every_outcome,
    items,
    row,
    table,
    write_inputs,
    write_own_run,
)

LONG = table(
    ["Year", "Miller"], *(row(str(1800 + n), f"Miller{n}") for n in range(60)), caption="Millers"
)
WIDE = table([f"Heading{n}" for n in range(14)], row(*(f"value{n}" for n in range(14))))


def rows_of(tab):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return tab.locator("blockquote").first.locator("tr").evaluate_all(cells)


def headings_above(tab, text):
    """By where they are on the screen."""
    box = tab.locator("blockquote td", has_text=text).first.bounding_box()
    middle = box["x"] + box["width"] / 2
    boxes = [(one.inner_text(), one.bounding_box()) for one in tab.locator("blockquote th").all()]
    return [name for name, one in boxes if name and one["x"] < middle < one["x"] + one["width"]]


def expect_marks_in_view(tab):
    assert tab.locator("blockquote mark").count()
    for mark in tab.locator("blockquote mark").all():
        expect(mark).to_be_in_viewport(ratio=0.99)


def test_empty_cells_and_column_spans_keep_a_cell_under_its_heading(report, visit):
    headings = ["Rank", "Flag", '<Th_colspan="2"> Name', "Sacks"]
    rows = row("", "", "Far", "Mill", "309"), row('<Td_colspan="4"> Total', "512")
    tab = visit(report([case("how many sacks", table(headings, *rows), ["309"])]))
    assert rows_of(tab)[1] == ["", "", "Far", "Mill", "309"]
    found = [headings_above(tab, text) for text in ("Far", "Mill", "309", "512")]
    assert found == [["Name"], ["Name"], ["Sacks"], ["Sacks"]]
    expect(tab.locator("td mark.gold")).to_have_text("309")
    expect(tab.locator(".note:visible")).to_have_count(0)


def test_cells_that_nq_drops_are_restored_or_admitted(report, visit):
    rows = row("First", "Last", tag="Th"), row("Far", "1850", "1931"), row("1978", "2020")
    tab = visit(report([case("when", table(["Mill", '<Th_colspan="2"> At work'], *rows))]))
    assert headings_above(tab, "1931") == ["At work", "Last"]
    expect(tab.locator("tr:has(.missing)")).to_have_text(["19782020"])
    expect(tab.locator(".note:visible")).to_contain_text("fewer cells than its header")


def test_subheadings_go_under_the_last_wide_heading_but_are_not_sure(report, visit):
    headings = ['<Th_colspan="2"> Mill', "Sails", '<Th_colspan="2"> At work']
    rows = row("First", "Last", tag="Th"), row("", "Far", "four", "1850", "1931")
    tab = visit(report([case("when", table(headings, *rows))]))
    assert headings_above(tab, "1850") == ["At work", "First"]
    expect(tab.locator(".note:visible")).to_contain_text("fewer cells than its header")


def test_a_total_in_header_cells_keeps_the_header(report, visit):
    text = LONG.replace("</Table>", f"{row('All', 'sixty', tag='Th')} </Table>")
    tab = visit(report([case("how many", text, ["sixty"], long=62)]))
    assert rows_of(tab) == [["Year", "Miller"], ["60 rows left out"], ["All", "sixty"]]


def test_a_list_or_a_table_in_a_cell_stays_in_its_row(report, visit):
    inner = f"<Table> {row('up', 'down')} </Table>"
    rows = row("Far", items("Ul", "rye", "oats"), "12"), row("Low", inner, "7")
    tab = visit(report([case("what", table(["Mill", "Grain", "Sacks"], *rows), ["oats"])]))
    expect(tab.locator(".scroll > table > tr")).to_have_count(3)
    expect(tab.locator("td > ul > li")).to_have_text(["rye", "oats"])
    assert [headings_above(tab, text) for text in ("12", "7")] == [["Sacks"]] * 2


def test_a_long_table_is_cut_between_rows_and_shows_its_marks(report, visit):
    address = report([case("who", LONG, ["Miller50"], ["Miller30"])])
    tab = visit(f"{address}#question={FIRST_ID}")
    assert [cells[0] for cells in rows_of(tab)] == [
        *("Year", "1800", "1801", "27 rows left out", "1829", "1830", "1831", "17 rows left out"),
        *("1849", "1850", "1851", "8 rows left out"),
    ]
    expect(tab.locator("caption")).to_have_text("Millers")
    expect_marks_in_view(tab)


def test_long_lists_and_paragraphs_say_what_is_left_out(report, visit):
    listed = items("Ol", *(f"step{n}" for n in range(1, 41)))
    prose = f"<P> {'early ' * 400}sought {'late ' * 100}</P>"
    tab = visit(report([case("a", listed, ["step30"]), case("b", prose, ["sought"])]))
    expect(tab.locator(".gap")).to_have_text(
        ["25 items left out", "9 items left out", "210 words left out", "70 words left out"]
    )
    expect(tab.locator("ol > li:has(mark)")).to_have_attribute("value", "30")


def test_a_row_comes_under_its_header(report, visit):
    tab = visit(report([case("who", LONG, ["Miller40"], long=42)]))
    assert rows_of(tab) == [
        ["Year", "Miller"],
        ["40 rows left out"],
        ["1840", "Miller40"],
        ["19 rows left out"],
    ]
    expect(tab.locator(".text tr:not(.context, .gap)")).to_have_text(["1840Miller40"])


def test_a_wide_table_says_so_and_starts_at_its_mark(report, visit):
    tab = visit(report([case("what", WIDE, ["value12"])]) + f"#question={FIRST_ID}", width=390)
    expect_marks_in_view(tab)
    expect(tab.locator(".note")).to_contain_text("scroll it sideways")
    tab.set_viewport_size({"width": 3000, "height": 800})
    tab.add_style_tag(content="body { max-width: none }")
    tab.set_viewport_size({"width": 2900, "height": 800})
    expect(tab.locator(".note")).to_be_hidden()


def test_marks_far_apart_in_a_wide_table_are_both_in_view(report, visit):
    address = report([case("what", WIDE, ["value1"], ["value12"])])
    tab = visit(f"{address}#question={FIRST_ID}", width=390)
    expect_marks_in_view(tab)
    assert headings_above(tab, "value12") == ["Heading12"]
    tab.get_by_role("button", name="Show all columns").click()
    assert tab.locator("td", has_text="value5").bounding_box()["width"] > 40


def test_marks_that_cannot_all_fit_are_announced(report, visit):
    address = report([case("what", WIDE, [f"value{n}" for n in range(14)])])
    tab = visit(f"{address}#question={FIRST_ID}", width=390)
    expect(tab.locator("blockquote mark").first).to_be_in_viewport(ratio=0.9)
    expect(tab.locator(".note")).to_have_text(
        "This table is wider than the page: scroll it sideways for the rest of its marks."
    )


def test_every_kind(report, visit):
    terms = "<Dl> <Dt> Cap </Dt> <Dd> the roof </Dd> </Dl>"
    heading, found = case("other", "<P> a </P> <H2> Mills </H2>", said_long=Span(3, 6))
    own = Candidates.of(np.array([3]), np.array([6]))
    heading = dataclasses.replace(heading, candidates=own, annotations=(Annotation(Span(3, 6)),))
    kinds = {
        "paragraph": (case("p", "<P> a mill </P>"), {"p": "a mill"}),
        "table": (case("t", table("ab", row("c", "d"))), {"table": "abcd"}),
        "table row": (case("r", table("ab", row("c", "d")), long=2), {"tr:not(.context)": "cd"}),
        "list": (case("l", terms), {"dl > dt": "Cap", "dl > dd": "the roof"}),
        "list item": (case("i", items("Ul", "a", "b"), long=2), {"ul > li:not(.gap)": "b"}),
        "other": ((heading, found), {"h4": "Mills"}),
        "no answer": (case("n", "<P> a </P>", long=None), {}),
    }
    tab = visit(report([one for one, _ in kinds.values()]))
    for kind, ((example, _), drawn) in kinds.items():
        tab.select_option("#kind", kind)
        expect(tab.locator("h3")).to_have_text([example.question])
        expect(tab.locator("blockquote")).to_have_count(min(1, len(drawn)))
        for selector, text in drawn.items():
            expect(tab.locator(f".text {selector}")).to_have_text(text)


def test_yes_and_no(report, visit):
    said = [("YES", "YES"), ("NO", "YES"), ("NO", "NO")]
    tab = visit(report([case("is it", "<P> a </P>", yes_no=a, said_yes_no=b) for a, b in said]))
    expect(tab.locator(".of-gold .short")).to_have_text([f"short: {a}" for a, _ in said])
    expect(tab.locator(".of-run-0 .short")).to_have_text([f"short: {b} (+1.00)" for _, b in said])
    expect(tab.locator(".verdict")).to_have_text(["right", "swapped yes/no", "right"])


def test_a_span_and_a_yes_or_no_in_each_others_place(report, visit):
    text = "<P> a b </P>"
    cases = [case("a", text, ["a"], said_yes_no="YES"), case("b", text, said=["b"], yes_no="NO")]
    tab = visit(report(cases))
    expect(tab.locator(".verdict")).to_have_text(["yes/no for a span", "span for yes/no"])
    tab.get_by_role("button", name="span for yes/no", exact=True).click()
    expect(visit(tab.url).locator("h3")).to_have_text(["b"])


def test_neighbouring_spans_stay_apart(report, visit):
    text = "<P> Ann Lee Bo Ray ( Cy ) sang </P>"
    tab = visit(
        report([case("who", text, ["Ann Lee", "Bo Ray", "(", "Cy"], ["Bo Ray", "Ann Lee"])])
    )
    marks = tab.locator("blockquote mark")
    expect(marks).to_have_text(["Ann Lee", "Bo Ray", "(", "Cy"])
    boxes = [mark.bounding_box() for mark in marks.all()]
    assert all(a["x"] + a["width"] + 3 < b["x"] for a, b in itertools.pairwise(boxes))
    expect(tab.locator(".of-run-0 q")).to_have_text(["Ann Lee", "Bo Ray"])


def test_a_withheld_answer_shows_its_text_and_a_score_that_is_not_zero(report, visit):
    text = "<P> built in 1850 </P> <P> shut in 1931 </P>"
    scores = {"said_long": Span(5, 10), "long_score": -0.0004, "short_score": -1e-9}
    cases = [case("when", text, ["1850"], ["1931"], **scores)]
    cases.append(case("when", text, ["1850"], ["1931"], long_score=0.0, short_score=-1500))
    first, second = visit(report(cases)).locator("article").all()
    expect(first.locator(".is-withheld")).to_contain_text("predicted (withheld)")
    expect(first.locator(".is-withheld .text")).to_have_text("shut in 1931")
    expect(first.locator("mark.first-withheld")).to_have_text("1931")
    expect(first.locator(".score")).to_have_text(["(\u22121e-9)", "(\u22120.0004)"])
    expect(second.locator(".score")).to_have_text(["(forbidden by a rule)", "(0.00)"])
    expect(second.locator("blockquote").last).to_contain_text("around the predicted short answer")


def test_text_that_looks_like_markup_stays_text(report, visit):
    words = [HOSTILE, "<b>", "&amp;", "</table>", "<!--", "$data", "${script}"]
    cases = [case(" ".join(words), table(words, row(*words)), said=[HOSTILE])]
    tab = visit(report(cases) + "#<img src=x onerror=alert(1)>=<b>&search=<b>&question=<i>")
    assert rows_of(tab) == [words, words]
    expect(tab.locator("h3")).to_have_text(" ".join(words))
    expect(tab.locator("q")).to_have_text(HOSTILE)
    expect(tab.locator("#notice")).to_contain_text("<img src")
    assert tab.title() == "nq report" and not tab.locator("img, i").count()


def test_gold_without_pages(report, visit, tmp_path):
    cases = list(every_outcome(1))
    listed = (short_evidence(1, 3, 1.0, text="red brick"),)
    cases[0] = (cases[0][0], msgspec.structs.replace(cases[0][1], shorts=listed))
    gold, first, _ = write_inputs(tmp_path, cases)
    records = map(json.loads, (tmp_path / "gold").read_text().splitlines())
    bare = [{key: record[key] for key in ("example_id", "annotations")} for record in records]
    (tmp_path / "gold").write_text(json.dumps([*bare, bare[0] | {"example_id": 7}]))
    tab = visit(report(gold=gold, evidence=first))
    cards = tab.locator("article")
    expect(cards.first.locator(".short")).to_have_text(
        ["short: words 1:3", "short: red brick (+1.00)"]
    )
    expect(cards.first.locator(".of-gold .long")).to_have_text("long: words 0:6")
    expect(cards.last).to_contain_text("Its evidence lacks this question")
    expect(tab.locator("blockquote, #kind")).to_have_count(0)
    tab.fill("#search", "brick")
    expect(cards).to_have_count(1)


@pytest.mark.parametrize("own_id", ["mill 1&2#=?", "风车"])
def test_own_questions_keep_their_spelling_and_their_ids(own_id, report, visit, tmp_path):
    html = "<table><tr><th>Mill<th>Cost<th>Note<tr><td>Far-off<td>£1,200<tr><td>Low<td>£9<td>x"
    (tmp_path / "page.html").write_text(html)
    asked = f"id,question,document,answer\n{own_id},What did Low cost?,page.html,£9\n"
    (tmp_path / "asked.csv").write_text(asked)
    long = read_page(str(tmp_path / "page.html")).candidates.span(0)
    answer = Answer(long=long, long_score=1, short_score=-1)
    write_own_run(tmp_path / "run", {own_id: answer})
    tab = visit(report(gold=tmp_path / "asked.csv", evidence=tmp_path / "run"))
    expect(tab.locator("blockquote")).to_have_count(1)
    assert rows_of(tab)[1:] == [["Far-off", "£1,200", ""], ["Low", "£9", "x"]]
    tab.click("h3 a")
    expect(visit(tab.url).locator("article[aria-current]")).to_contain_text(own_id)
