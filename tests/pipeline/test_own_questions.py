"""From a spreadsheet to answers.csv, its scores and its report."""

import csv
import json
from pathlib import Path

import pytest

from nq.answers.evidence import EvidenceFile
from nq.data.readers.reading import Source
from nq.reporting.report import report_contents
from nq.system.errors import NqError
from tests.builders import command


def write_questions(name, years):
    rows = [("id", "question", "document", "answer")]
    for year in years:
        page = f"<h1>Mill</h1><p>It is red.<p>It was built in {year} (of brick)."
        Path(f"{year}.html").write_text(page)
        rows.append((f"mill-{year}", "When was it built?", f"{year}.html", f"{year} (of brick)"))
    rows.append((f"{name}-absent", "Who built it?", f"{years[0]}.html", "the king"))
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_a_run_goes_from_spreadsheets_to_answers_and_scores(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_questions("train.csv", range(1800, 1860))
    write_questions("test.csv", range(1860, 1865))
    flags = {"train": "train.csv", "test": "test.csv", "holdout": 0.2, "gin_file": tiny}
    flags["gin_param"] = ["EPOCHS=12", "Decider.metric='exact_match'"]
    command("run", output_dir="run", **flags)
    out, err = capsys.readouterr()
    assert "train.csv:62: question train.csv-absent: the answer 'the king' is absent" in err
    assert "that gold lacks" not in err and "As text, 6 questions" in out
    with open("run/answers.csv", newline="", encoding="utf-8-sig") as file:
        first, *_, absent = csv.DictReader(file)
    assert list(first.values())[:5] == [
        "mill-1860",
        "When was it built?",
        "1860 (of brick)",
        "It was built in 1860 (of brick).",
        "1860.html",
    ]
    assert absent["id"] == "test.csv-absent"
    assert all(one.page_checksum for one in EvidenceFile("run/model/dev/evidence.jsonl"))

    command("evaluate", gold="test.csv", predictions="run/answers.csv", json=True)
    exact_match = json.loads(capsys.readouterr().out)["exact-match"]
    contents = report_contents(Source.of("test.csv"), ["run/evidence.jsonl"] * 2)
    assert contents["runs"][0]["scores"]["exact-match"][0] == exact_match == 5 / 6
    assert contents["difference"]["token-f1"].difference == 0
    question = contents["questions"][0]
    assert (question["id"], question["question"]) == ("mill-1860", "When was it built?")
    assert question["runs"][0]["short"] == question["shorts"][0] == "1860 (of brick)"

    command("run", output_dir="run", **flags)
    assert "submission.csv is up to date" in capsys.readouterr().out
    Path("1860.html").write_text("<p>It was built in 1860 (of brick).")
    changed = "test.csv:2: question mill-1860: its page has changed since it was answered"
    with pytest.raises(NqError, match=changed):
        command("evaluate", gold="test.csv", predictions="run/predictions.json")
    with pytest.raises(NqError, match=changed):
        command("tune", gold="test.csv", evidence="run/evidence.jsonl")
    with pytest.raises(NqError, match=changed):
        report_contents(Source.of("test.csv"), ["run/evidence.jsonl"])
    command("run", output_dir="run", **flags)
    out = capsys.readouterr().out
    assert "is trained already" in out and "answers.csv, answers.json in run" in out
