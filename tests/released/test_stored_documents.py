"""Answers that commit d5ef2c2 stored by word index, for documents that now read otherwise."""

import json

import pytest

import nq
from nq.data.documents import released
from nq.data.documents.saved_page import read_page
from nq.data.example import OwnId, Span, page_checksum
from nq.data.readers.reading import Source
from nq.reporting.report import report_contents
from nq.system.errors import NqError

PAGES = {
    "mill.html": """
<h1>Mill</h1><ol><li>Oil it<li>[x] Sweep it</ol><noscript><p>Plain</p></noscript>
<table><thead><tr><td>Part<td><td colspan=2>Cost</thead>
<tr><td><img alt=Cap><td><td>$<td>950</table>
<table><tr><td>Old.<br><br>Tall.</table><p>It was <s>red</s> <input type=checkbox>white.
<pre><span class=lineno>1</span>go <span class=ln>2</span>stop</pre>""",
    "mill.txt": "The Preser-\nvation Trust of the\n\n7\n\fcounty, 1850년에.",
    "mill.rst": "Mill\n====\n\nIt is *old*.",
    "mill.md": "1. Oil it\n\nA | A | A\n-|-|-\nA | x | y\nCap | 1 | 2",
}
# What that commit gave
CHECKSUMS = {
    "mill.html": "d383f1400333f7a4",
    "mill.txt": "91f76cafbe838f38",
    "mill.rst": "9e224b4a701cc9e4",
    "mill.md": "39503b0e49fb5820",
}
COST = 36  # the index of "950"


@pytest.fixture(autouse=True)
def pages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in PAGES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "q.csv").write_text("id,question,document,answer\nq,What cost?,mill.html,950\n")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_can_be_read_as_it_was(name):
    assert page_checksum(released.read_page(name).words) == CHECKSUMS[name]
    assert page_checksum(read_page(name).words) != CHECKSUMS[name]


def write_answers(folder, document, word):
    row = document.candidates.span(document.candidates.around(span := Span(word, word + 1))[-1])
    answer = {"long": row, "long_score": 1, "shorts": [span], "short_score": 1}
    named = {
        "format_version": 1,
        "example_id": str(int(OwnId("q"))),
        "id": "q",
        "question": "what cost",
    }
    lists = {"read": [], "longs": [], "shorts": [], "answer": answer}
    page = {"page_checksum": page_checksum(document.words)}
    long, short = ({"start_token": start, "end_token": end} for start, end in (row, span))
    given = {"long_answer": long, "short_answers": [short], "example_id": "q"}
    given |= {"long_answer_score": 1, "short_answers_score": 1}
    folder.mkdir()
    (folder / "evidence.jsonl").write_text(json.dumps(named | page | lists))
    predictions = {"own_ids": True, "predictions": [given | page]}
    (folder / "predictions.json").write_text(json.dumps(predictions))
    return folder / "predictions.json"


def test_stored_answers_are_scored_and_reported_on_the_words_of_their_day(tmp_path):
    old = write_answers(tmp_path / "old", released.read_page("mill.html"), COST)
    today = read_page("mill.html")
    new = write_answers(tmp_path / "new", today, today.words.index("950"))
    assert today.words[COST] != "950"
    for path in (old, new):
        figures = nq.api.evaluate("q.csv", path)
        assert figures["exact-match"] == figures["short-f1"] == 1
        evidence = str(path.with_name("evidence.jsonl"))
        (question,) = report_contents(Source.of("q.csv"), [evidence])["questions"]
        assert "950" in json.dumps(question)
    with pytest.raises(NqError, match=r"one set of answers is from nq 0\.2\.0"):
        nq.api.evaluate("q.csv", new, compare_to=old)
    (tmp_path / "mill.html").write_text("<p>Edited. " + PAGES["mill.html"])
    with pytest.raises(NqError, match="its page has changed since it was answered"):
        nq.api.evaluate("q.csv", old)
