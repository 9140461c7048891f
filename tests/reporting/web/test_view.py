"""Filters, the search, the address, and where the eye and the focus go."""

import csv
import html
import re

import pytest
from playwright.sync_api import expect

from nq.answers.evidence import Answer
from tests.builders import ROOT
from tests.reporting.cases import CASES, FIRST_ID, case, every_outcome, row, table, write_own_run

pytestmark = pytest.mark.long

MANY = list(every_outcome(12))


def expect_count(tab, count):
    expect(tab.locator("#count")).to_contain_text(re.compile(f"^{count} of "))
    expect(tab.locator("article")).to_have_count(min(count, 50))


def expect_uncovered(locator):
    """In view, and not under the pinned bar."""
    expect(locator).to_be_in_viewport()
    assert locator.evaluate("""node => {
        const { left, top } = node.getClientRects()[0];
        return node.contains(document.elementFromPoint(left + 3, top + 3));
    }""")


def name(tab, text):
    return tab.get_by_role("button", name=text, exact=True)


def test_every_outcome_filters(report, visit):
    tab = visit(report(MANY))
    for outcome in CASES:
        name(tab, outcome).click()
        expect(tab.locator("h3")).to_have_text([f"is it {outcome} <b>"] * 12)
        expect(tab.locator(".verdict")).to_have_text([outcome] * 12)
    tab.select_option("#outcome", "any error")
    expect_count(tab, 96)


def test_two_rows_both_apply_and_one_button_clears_all(report, visit):
    tab = visit(address := report(MANY))
    expect(tab.locator("#clear")).to_be_disabled()
    name(tab, "missed").click()
    name(tab, "paragraph").click()
    expect_count(tab, 0)
    tab.locator("#by-kind tr", has_text="table").locator("td").last.click()
    expect_count(tab, 12)
    expect(tab.locator("#count")).to_contain_text("Outcome: missed. Candidate kind: table.")
    expect(name(tab, "missed")).to_have_attribute("aria-pressed", "true")
    name(tab, "missed").click()
    expect(tab.locator("#outcome")).to_have_value("")
    tab.fill("#search", "fox")
    tab.click("#clear")
    expect_count(tab, 120)
    for control in ("#search", "#kind"):
        expect(tab.locator(control)).to_have_value("")
    assert tab.url == address


def test_reload_back_and_a_link_give_the_same_view(report, visit, tmp_path):
    def expect_the_view(tab):
        expect(tab.locator("#outcome")).to_have_value("any error")
        expect(tab.locator("#search")).to_have_value("span & it")
        expect_count(tab, 24)
        expect(tab.locator("article[aria-current]")).to_contain_text(str(FIRST_ID + 66))
        expect_uncovered(tab.locator("article[aria-current] h3"))

    (tmp_path / "other.html").write_text("<p>Another page")
    tab = visit(report(MANY))
    tab.select_option("#outcome", "any error")
    tab.clock.set_fixed_time(1000)
    tab.locator("#search").press_sequentially("span & it")
    tab.click(f"article[data-id='{FIRST_ID + 66}'] h3 a")
    expect_the_view(tab)
    expect_the_view(visit(tab.url))
    tab.reload()
    expect_the_view(tab)
    tab.goto((tmp_path / "other.html").as_uri())
    tab.go_back()
    expect_the_view(tab)

    tab.go_back()
    expect(tab.locator("article[aria-current]")).to_have_count(0)
    tab.go_back()
    expect(tab.locator("#search")).to_have_value("")
    expect_count(tab, 96)
    tab.go_back()
    expect(tab.locator("#outcome")).to_have_value("")
    expect_count(tab, 120)
    tab.go_forward()
    expect_count(tab, 96)


def test_back_undoes_what_was_typed_since_a_pause(report, visit):
    tab = visit(report(MANY))
    for seconds, sought in ((1000, "fo"), (1000, "fox"), (1005, "")):
        tab.clock.set_fixed_time(seconds)
        tab.fill("#search", sought)
    tab.go_back()
    expect(tab.locator("#search")).to_have_value("fox")
    tab.go_back()
    expect(tab.locator("#search")).to_have_value("")


def test_going_through_the_pinned_menus_does_not_move_the_list(report, visit):
    tab = visit(f"{report(MANY)}#question={FIRST_ID + 30}")
    top = tab.evaluate("scrollY")
    tab.click("#search")
    for _ in range(3):
        tab.keyboard.press("Tab")
    assert tab.evaluate("scrollY") == top


def test_reload_and_back_return_to_the_same_place_in_a_longer_list(report, visit):
    tab = visit(report(MANY))
    tab.click("#more")
    (read := tab.locator("h3").nth(80)).scroll_into_view_if_needed()
    tab.reload()
    expect(read).to_be_in_viewport()
    tab.select_option("#kind", "table")
    tab.go_back()
    expect(read).to_be_in_viewport()


def test_a_link_to_a_late_question_and_one_pasted_over_another(report, visit):
    tab = visit(f"{(address := report(MANY))}#question={FIRST_ID + 110}")
    expect(tab.locator("article[aria-current]")).to_be_focused()
    expect_uncovered(tab.locator("article[aria-current] h3"))
    tab.click("#earlier")
    expect(tab.locator("article")).to_have_count(70)
    expect(tab.locator(":focus")).to_contain_text(str(FIRST_ID + 99))
    tab.goto(f"{address}#kind=table&outcome-b=right&type=constructor&question=5")
    expect_count(tab, 12)
    for unknown in ("outcome-b: right", "type: constructor", "\u201c5\u201d is not in this list"):
        expect(tab.locator("#notice")).to_contain_text(unknown)


def test_the_manuals_link_works_on_the_manuals_example(report, visit, tmp_path):
    manual = (ROOT / "docs/report.md").read_text()
    gold = ROOT / re.search(r"--gold=(\S+)", manual)[1]
    names = [row["id"] for row in csv.DictReader(gold.read_text().splitlines())]
    blank = Answer(long_score=-1, short_score=-1)
    run = write_own_run(tmp_path / "run", dict.fromkeys(names, blank))
    view = re.search(r"`report\.html(#.+?)`", manual)[1]
    tab = visit(report(gold=gold, evidence=run, compare_to=run) + view)
    expect(tab.locator("#notice")).to_be_hidden()
    expect(tab.locator("#kind")).to_have_value("table")
    expect(tab.locator("article[aria-current] table")).to_be_in_viewport()


def test_it_works_in_a_notebooks_frame(report, visit, tmp_path):
    report(MANY)
    source = html.escape((tmp_path / "report.html").read_text())
    (other := tmp_path / "other.html").write_text(
        f'<iframe sandbox=allow-scripts srcdoc="{source}">'
    )
    frame = visit(other.as_uri(), until="iframe").frame_locator("iframe")
    frame.locator("#kind").select_option("table")
    expect_count(frame, 12)


def test_the_search(report, visit):
    asked = ["what is a mill", "how much of the earth 's surface is water", "why do n't sails turn"]
    asked += ["who built the café by the mill", "surface of the earth"]
    texts = ["The earth 's surface is wet", "A hip - hop song", "It cost £ 5 , or 2 %", "風車", "x"]
    tab = visit(report([case(a, f"<P> {t} </P>") for a, t in zip(asked, texts, strict=True)]))
    for sought, found in {
        "earth's surface": [1, 0],  # The question comes before the passage.
        "EARTH\u2019S": [1, 0],
        "water  much": [1],
        "surface earth": [1, 4, 0],
        '"surface of"': [4],
        "Why don't sails turn?": [2],
        "cafe built": [3],
        "hip-hop": [1],
        "£5": [2],
        "%": [2],
        "車": [3],
        "ill": [],
        "w.e.": [],
        str(FIRST_ID + 3): [3],
    }.items():
        tab.fill("#search", sought)
        expect(tab.locator("h3")).to_have_text([asked[number] for number in found])


def test_the_search_marks_its_hits(report, visit):
    text = f"<P> The earth 's surface , at the Cafe\u0301 , cost £ 5 or 2 % 風車 {'x ' * 300}</P>"
    cases = [
        case("why do n't mills turn", text, ["surface"]),
        case("b", table("ab", row("c", "d"))),
    ]
    cases.append(case("is it", "<P> e </P>", yes_no="YES"))
    tab = visit(report(cases))
    shown = tab.locator(".text").first.inner_text()
    for sought, hits in {
        "mill don't": ["do n't", "mill"],
        "surf": ["surf", "surf"],  # in the gold answer, and in the passage
        '"earths surface at"': ["earth's ", "surface", ", at"],
        "café £5": ["Cafe\u0301", "£ 5"],
        "%": ["%"],
        "車 w": ["w", "車"],  # not in "words left out"
        '"c d"': ["c", "d"],
        "yes": ["YES"],
        str(FIRST_ID + 1): [str(FIRST_ID + 1)],
        "": [],
    }.items():
        tab.fill("#search", sought)
        expect(tab.locator("mark.hit")).to_have_text(hits)
    tab.fill("#search", "the surface")
    assert tab.locator(".text").inner_text() == shown


@pytest.mark.parametrize("keys", [["Tab", "Enter"], ["/"]])
def test_the_search_is_a_key_or_two_away(keys, report, visit):
    tab = visit(report(MANY, pair=True))
    for key in keys:
        tab.keyboard.press(key)
    expect_uncovered(tab.locator("#search"))
    tab.keyboard.type("wrong/span")
    expect(tab.locator("#search")).to_have_value("wrong/span")
    expect_count(tab, 12)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_new_list_starts_at_its_count_and_its_first_result(width, report, visit):
    tab = visit(report(MANY, pair=True), width)
    for change in (
        lambda: tab.select_option("#outcome-a", "any error"),
        lambda: tab.fill("#search", "wall"),
        lambda: tab.click("#clear"),
    ):
        tab.locator("article").nth(30).scroll_into_view_if_needed()
        change()
        expect_uncovered(tab.locator("#count"))
        expect_uncovered(tab.locator("h3").first)


@pytest.mark.parametrize("width", [1280, 390])
def test_focus_follows_the_keyboard(width, report, visit):
    tab = visit(report(MANY), width)
    name(tab, "paragraph").press("Enter")
    expect(tab.locator("#count")).to_be_focused()
    expect_uncovered(tab.locator("#count"))
    tab.keyboard.press("Tab")
    expect(tab.locator("h3 a").first).to_be_focused()
    tab.locator("#more").press("Enter")
    expect(tab.locator("article")).to_have_count(84)
    expect(tab.locator("article").nth(50)).to_be_focused()
    expect_uncovered(tab.locator("h3").nth(50))
    expect(tab.locator("#more")).to_be_hidden()


def test_a_damaged_file_says_so(report, visit, tmp_path):
    address, path = report(MANY), tmp_path / "report.html"
    path.write_text(re.sub(r"(application/gzip\">.{200}).{40}", r"\1", path.read_text()))
    visit(address, until="#opening:has-text('the file is damaged')")
