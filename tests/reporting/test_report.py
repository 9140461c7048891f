import json

import pytest

from nq.answers import output_files
from nq.answers.decide import Decider, FourThresholds, Thresholds
from nq.answers.evidence import Answer, encode
from nq.answers.outputs import write_outputs
from nq.data.example import Span
from nq.data.readers.reading import Source
from nq.reporting.excerpts import excerpt
from nq.reporting.questions import plain_text
from nq.reporting.report import report_contents
from nq.system.errors import NqError
from tests.builders import command, evidence, long_evidence, page, write_pages
from tests.reporting.cases import CASES, PARAGRAPH, TEXT, every_outcome, write_inputs


@pytest.fixture
def inputs(tmp_path):
    return write_inputs(tmp_path, every_outcome(6))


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


def stretches(nodes):
    """The page's own text in an excerpt, with each stretch's marks. A gap is None."""
    for node in nodes:
        tag, attributes, *children = ("", {}, node) if isinstance(node, str) else node
        if attributes.get("class") == "gap":
            yield None, 0
        elif tag in ("", "mark", "span"):
            yield "".join(children), attributes.get("bits", 0)
        else:
            yield from stretches(children)


def test_a_long_passage_keeps_its_opening_and_its_marks():
    words = ["<P>", *["a"] * 500, "red", "brick", ",", *["b"] * 500, "</P>"]
    marks = [[Span(501, 503)], [Span(502, 503)]]
    opening, gap, before, *rest = stretches(excerpt(words, Span(0, len(words)), marks, None))
    assert opening[0].startswith("a a") and gap == (None, 0) and before[0].endswith("a ")
    assert rest == [("red ", 1), ("brick", 3), ("," + " b" * 29, 0), (None, 0)]


def test_several_spans_are_shown_in_page_order_and_each_is_marked(tmp_path):
    gold = write_pages(tmp_path / "gold", [page(TEXT, long=0, shorts=[(1, 2), (3, 4)])])
    answer = Answer(long=PARAGRAPH, long_score=1, shorts=(Span(3, 4), Span(1, 2)), short_score=1)
    (tmp_path / "run").write_bytes(encode(evidence(answer=answer)))
    (question,) = report_contents(Source.of(gold), [str(tmp_path / "run")])["questions"]
    assert (question["runs"][0]["verdict"], question["runs"][0]["short"]) == ("right", "red; wall")
    shown = stretches(question["excerpts"][0]["nodes"])
    assert [text for text, bits in shown if bits == 3] == ["red", "wall"]


def test_plain_text_keeps_rows_and_columns():
    rows = "<Td> </Td> <Td> <Ul> <Li> a </Li> <Li> b </Li> </Ul> </Td> <Td> c </Td> </Tr> <Tr>"
    text = f'<Table> <Tr> {rows} <Td_colspan="2"> d </Td> <Td> $ 5 </Td> </Tr> </Table>'
    words = text.split()
    assert plain_text(words, Span(words.index("d"), len(words)), None) == "d | $5"
    assert plain_text(words, Span(7, words.index("d") + 1), None) == "a\nb | c\nd"


@pytest.mark.parametrize(
    ("thresholds", "values"),
    [
        (Thresholds(long=1.5, short_needs_long=True), {"long": 1.5, "short": 0}),
        (Thresholds(long=0.4, quantiles=True), {"long_quantile": 0.4, "short_quantile": 0}),
        (FourThresholds(short_type=2), {"long": 0, "short": 0, "long_type": 0, "short_type": 2}),
        (Thresholds(short=float("inf")), {"long": 0, "short": None}),
    ],
)
def test_a_prediction_records_its_thresholds(thresholds, values, tmp_path):
    gold = write_pages(tmp_path / "gold", [page(TEXT, long=0)])
    found = evidence([long_evidence(0, 1.0, type_logits=(0,) * 5)])
    write_outputs(str(tmp_path), [found], Decider(thresholds=thresholds))
    assert output_files.thresholds(str(tmp_path / "evidence.jsonl")) == values
    assert output_files.thresholds(gold) == {}


@pytest.mark.parametrize("score", [1, -1])
def test_evidence_for_another_page_is_refused(score, tmp_path):
    gold = write_pages(tmp_path / "gold", [page(TEXT, long=0)])
    answer = Answer(long=PARAGRAPH, long_score=1, shorts=(Span(90, 92),), short_score=score)
    (tmp_path / "run").write_bytes(encode(evidence(answer=answer)))
    with pytest.raises(NqError, match="the evidence for 1 was made for another page"):
        command("report", gold=gold, evidence=tmp_path / "run", output=tmp_path / "report.html")
