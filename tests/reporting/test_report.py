import json
import shutil

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from nq.answers.evidence import Answer, encode
from nq.data.example import Span
from nq.data.readers.reading import Source
from nq.reporting.contents import report_contents
from nq.reporting.passages import passage
from tests.builders import command, evidence, page, write_pages

HOSTILE = "</script><script>document.title='run'</script><img/src=x/onerror=alert(1)>"
TEXT = f"<P> red brick wall {HOSTILE} </P> <Table> <Tr> <Td> fox </Td> </Tr> </Table>"
PARAGRAPH, TABLE, GOLD = Span(0, 6), Span(6, 13), {"long": 0, "shorts": [(1, 3)]}
# Each verdict, with the gold, the long and short answer given, and the candidates read.
CASES = {
    "right": (GOLD, PARAGRAPH, (1, 3), (0, 3)),
    "rightly blank": ({}, None, None, (0, 3)),
    "lost at the cut": (GOLD, TABLE, None, (1, 3)),
    "missed": ({"long": 1}, None, None, (2, 3)),
    "spurious": ({}, TABLE, None, (0, 3)),
    "wrong candidate": (GOLD, TABLE, (9, 10), (0, 3)),
    "wrong span": (GOLD, PARAGRAPH, (3, 4), (0, 3)),
    "overlapping span": (GOLD, PARAGRAPH, (2, 4), (0, 3)),
    "missed short": (GOLD, PARAGRAPH, None, (0, 3)),
    "spurious short": ({"long": 0}, PARAGRAPH, (1, 3), (0, 3)),
}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture
def inputs(tmp_path):
    """Six questions of each verdict, and a second run that leaves all blank."""
    examples, first, second = [], [], []
    for number, (name, (gold, long, short, read)) in enumerate([*CASES.items()] * 6):
        example_id = 2**62 + number
        examples.append(page(TEXT, f"is it {name} <b>", example_id=example_id, **gold))
        answer = Answer(
            long=long or PARAGRAPH,
            long_score=1 if long else -1,
            shorts=(Span(*short or (1, 2)),),
            short_score=1 if short else -1,
        )
        blank = msgspec.structs.replace(answer, long_score=-1, short_score=-1)
        first.append(encode(evidence(example_id=example_id, read=[read], answer=answer)))
        second.append(encode(evidence(example_id=example_id, answer=blank)))
    (tmp_path / "first").write_bytes(b"".join(first))
    (tmp_path / "second").write_bytes(b"".join(second))
    return write_pages(tmp_path / "gold", examples), f"{tmp_path}/first", f"{tmp_path}/second"


def test_verdicts_scores_and_breakdowns(inputs):
    contents = report_contents(Source.of(inputs[0]), inputs[1:2])
    assert [one["runs"][0]["verdict"] for one in contents["questions"][:10]] == list(CASES)
    (run,) = contents["runs"]
    assert run["scores"]["long-f1"][0] == 5 / 8 and run["curves"][0]["chosen"] == [5 / 8, 5 / 8]
    assert contents["facets"][0]["groups"] == [
        ["paragraph", 42, 5 / 7, 2 / 11],
        ["no answer", 12, None, None],
        ["table", 6, 0, None],
    ]


def test_gold_without_pages_gives_positions(inputs, tmp_path, capsys):
    records = map(json.loads, (tmp_path / "gold").read_text().splitlines())
    bare = [{key: record[key] for key in ("example_id", "annotations")} for record in records]
    (tmp_path / "bare").write_text(json.dumps(bare))
    contents = report_contents(Source.of(str(tmp_path / "bare")), inputs[1:2])
    assert contents["questions"][0]["shorts"] == ["1:3"]
    assert "holds no pages" in capsys.readouterr().err


def test_a_long_passage_keeps_its_opening_and_its_marks():
    words = ["<P>", *["a"] * 500, "red", "brick", ",", *["b"] * 500, "</P>"]
    stretches = passage(words, Span(0, len(words)), [[Span(501, 503)], [Span(502, 503)]])
    assert stretches[1:3] == [("red ", 1), ("brick", 3)]
    assert " … a" in stretches[0][0] and stretches[3][0] == "," + " b" * 29 + " …"


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_in_a_browser(inputs, tmp_path):
    output, trouble = tmp_path / "report.html", []
    command("report", gold=inputs[0], evidence=inputs[1], compare_to=inputs[2], output=output)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        tab = browser.new_page()
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda happened: trouble.append(happened))
        tab.on("request", lambda sent: sent.url == output.as_uri() or trouble.append(sent))
        tab.goto(output.as_uri())
        cards = tab.locator("article")
        expect(cards).to_have_count(50)
        tab.click("#more")
        expect(cards).to_have_count(60)
        expect(cards.first).to_contain_text(HOSTILE)
        expect(cards.first).to_contain_text(f"is it right <b> {2**62}")
        expect(cards.first.locator("mark.gold.first")).to_have_text("red brick")
        expect(tab.locator("circle")).to_have_count(4)

        tab.select_option("#verdict-0", "any error")
        expect(cards).to_have_count(48)
        tab.select_option("#kind", "table")
        expect(cards.locator("h3")).to_have_text(["is it missed <b>"] * 6)
        tab.get_by_role("button", name="only B is right").click()
        expect(cards.locator("h3")).to_have_text(["is it spurious <b>"] * 6)
        tab.select_option("#comparison", "")
        tab.fill("#search", "WRONG sp")
        expect(tab.locator("#count")).to_have_text("6 of 60 questions.")
        assert tab.title() == "nq report" and not trouble
        browser.close()


def test_several_spans_are_shown_in_page_order_and_each_is_marked(tmp_path):
    gold = write_pages(tmp_path / "gold", [page(TEXT, long=0, shorts=[(1, 2), (3, 4)])])
    answer = Answer(long=PARAGRAPH, long_score=1, shorts=(Span(3, 4), Span(1, 2)), short_score=1)
    (tmp_path / "run").write_bytes(encode(evidence(answer=answer)))
    (question,) = report_contents(Source.of(gold), [str(tmp_path / "run")])["questions"]
    assert (question["runs"][0]["verdict"], question["runs"][0]["short"]) == ("right", "red; wall")
    assert [text for text, bits in question["passages"][0][1] if bits == 3] == ["red", "wall"]
