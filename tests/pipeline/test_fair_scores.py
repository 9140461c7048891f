"""Held-out questions are unseen, and a score on seen ones, or on another page, says so."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from nq import api
from nq.data.readers import synthetic
from nq.data.readers.reading import Source, read_examples
from nq.pipeline.stages.baseline import Better
from nq.reporting.report import report_contents
from nq.system.errors import NqError
from tests.builders import command, own_data, write_pages

pytestmark = pytest.mark.eager


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(prefix, question="When was mill {} built?", count=40):
    return [
        {
            "id": f"{prefix}{number}",
            "question": question.format(number),
            "context": f"It is red.\n\nIt was built in {1800 + number}.",
            "answer": 1800 + number,
        }
        for number in range(count)
    ]


def held_out(questions, tiny, folder):
    records = api.create_tfrecords(questions, folder, gin_file=tiny, holdout=0.3)
    return [page.example_id for page in read_examples(Source.of(records.dev))]


def test_twins_are_held_out_together_and_other_questions_as_ever(tiny):
    alone = [one.text for one in held_out(rows("a"), tiny, "alone")]
    twins = rows("a") + rows("b") + rows("c", "when was MILL {} built")
    together = [one.text for one in held_out(twins, tiny, "twins")]
    assert together == [prefix + one[1:] for prefix in "abc" for one in alone]
    assert 5 < len(alone) < 20
    assert 5 < len(held_out(rows("a", "When was it built?"), tiny, "template")) < 20


def test_twins_among_nq_pages_are_held_out_together(tiny):
    pages = list(synthetic.generate(40, seed=0))
    twins = [dataclasses.replace(page, example_id=number) for number, page in enumerate(pages)]
    ids = held_out(write_pages("pages.jsonl", pages + twins), tiny, "records")
    assert [pages[one].example_id for one in ids[len(ids) // 2 :]] == ids[: len(ids) // 2]


@pytest.mark.long
def test_every_score_says_how_many_questions_were_trained_on(tiny, capsys, monkeypatch):
    monkeypatch.setattr(Better, "_chosen", lambda self, context: self.after)
    gin = {"gin_file": own_data(tiny), "gin_param": "MAX_STEPS=2"}
    test = rows("t", count=5) + rows("u", "How old is mill {}?", count=3)
    result = api.run("run", train=rows("a"), dev=rows("d", count=7), test=test, **gin)
    out = capsys.readouterr().out
    assert "right short answers (7 trained on); best" in out and "\n (7 trained on)" in out
    assert "As given, 8 questions (5 trained on)" in out
    assert "As text, 8 questions (5 trained on)" in out
    assert "on 7 questions (7 trained on)" in out and "not trained on" not in out
    assert (result.scores["trained-on"], result.dev_scores["trained-on"]) == (5, 7)

    Path("test.jsonl").write_text("\n".join(map(json.dumps, test)))
    shutil.copytree("run/model", "shared")
    api.predict("test.jsonl", "out", model_dir="shared")
    for name in ("predictions.json", "submission.csv", "answers.csv", "answers.json"):
        assert api.evaluate("test.jsonl", f"out/{name}")["trained-on"] == 5
    api.predict("test.jsonl", "before", model_dir="run/untrained")
    assert "trained-on" not in api.evaluate("test.jsonl", "before")
    assert "(0 and 5 trained on)" in str(api.evaluate("test.jsonl", "before", compare_to="out"))
    both = ["before/evidence.jsonl", "out/evidence.jsonl"]
    runs = report_contents(Source.of("test.jsonl"), both)["runs"]
    assert [run["trainedOn"] for run in runs] == [0, 5]

    capsys.readouterr()
    command("tune", gold="test.jsonl", evidence=both[1])
    command("ensemble", gold="test.jsonl", evidence=both, output_dir="ensemble")
    assert capsys.readouterr().out.count("(5 trained on)") == 3
    assert api.evaluate("test.jsonl", "ensemble")["trained-on"] == 5


def test_a_model_knows_the_questions_of_the_one_that_it_began_as(finished_run, tiny, pages):
    flags = {"train": pages["dev"], "gin_file": tiny, "gin_param": "MAX_STEPS=1"}
    result = api.run("run", init_from=finished_run / "model", test=pages["train"], **flags)
    assert result.scores["trained-on"] == 60


def test_a_sweep_and_a_comparison_say_it_too(tiny, pages, capsys, trials_here):
    flags = {"gin_file": tiny, "train": pages["dev"], "dev": pages["dev"], "output_dir": "out"}
    command("sweep", gin_param="Sweep.parameters={'MAX_STEPS': [1]}", **flags)
    assert " (20 trained on)\n" in capsys.readouterr().out
    assert ",trained-on," in Path("out/results.csv").read_text()
    command("compare", recipe="recipes/second_place.gin", gin_param="MAX_STEPS=1", **flags)
    assert "second_place (trained on 20 of dev)" in Path("out/results.md").read_text()


@pytest.mark.parametrize("path", ["out/submission.csv", "moved.csv"])
def test_a_submission_for_an_edited_document_is_refused(path, finished_run):
    Path("mill.txt").write_text("It was built in 1850.")
    gold = [{"question": "When was it built?", "document": "mill.txt", "answer": "1850"}]
    api.predict(gold, "out", model_dir=finished_run / "model", gin_param="Thresholds.long=-99.0")
    shutil.copy("out/submission.csv", "moved.csv")
    assert api.evaluate(gold, path)["long-f1"] == 1
    Path("mill.txt").write_text("It is red.\n\nIt was built in 1850.")
    with pytest.raises(NqError, match=f"^{path}: .* its page has changed since it was answered"):
        api.evaluate(gold, path)


@pytest.mark.parametrize(
    ("question", "gold", "given", "score"),
    [
        ("Is it red?", "TRUE", "yes", 1),
        ("Is it blue?", "False", "no", 1),
        ("Is it blue?", "FALSE", "yes", 0),
        ("What is the default?", "TRUE", "true", 1),
        ("When?", "1850.0", "1850", 1),
        ("How much?", "3.5", "$3.50", 1),
        ("How much?", "1200", "1,200.00", 1),
        ("How much?", "3.5", "-3.50", 0),
        ("How much?", "100", "1", 0),
    ],
)
def test_a_spreadsheets_values_are_scored_as_they_were_meant(question, gold, given, score):
    Path("gold.csv").write_text(f"id,question,context,answer\n1,{question},It is true.,{gold}\n")
    Path("given.json").write_text(json.dumps({"1": given}))
    assert api.evaluate("gold.csv", "given.json")["exact-match"] == score
