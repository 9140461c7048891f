"""Answers as text: the files that hold them, and their scores."""

import csv
import json
import random
import re
from pathlib import Path

import msgspec
import pytest

from nq.answers import outputs
from nq.answers.decide import Decider
from nq.answers.evidence import Candidate, EvidenceFile, LongEvidence, ShortEvidence
from nq.answers.scoring.evaluation import evaluate
from nq.answers.scoring.predictions import read_gold, read_predictions
from nq.answers.scoring.text_scores import TextScores, text_figures, text_table
from nq.data.readers.reading import Source, read_examples
from nq.system.errors import NqError
from tests.builders import command, evidence

CONTEXT = "It is old.\n\nThe sum =1+2 was paid at 1:30, in “Café Noir”, at -5 degrees."
ROWS = [
    ("=cmd()", "@What sum?", "=1+2"),
    ("007", "When?", "1:30"),
    ("1.5", "Where?", "Café Noir"),
    ("Cold_long", "How cold?", "-5"),
    ("7", "Who?", ""),
    ("old", "Is it old?", "yes"),
    ("lost", "Why?", "for rye"),
]
FILES = ["answers.csv", "answers.json", "predictions.json", "submission.csv"]


def write_table(path, rows, **options):
    with open(path, "w", newline="") as file:
        csv.writer(file, **options).writerows(rows)


def gold_evidence(page, score=1.5):
    """A question with no label in its page gets a wrong answer, below the threshold."""
    label = page.label
    long = Candidate(0, label.long or page.candidates.span(0), "<P>")
    scores = {"score": score if label.long else -1.0, "probability": 0.5}
    spans = label.shorts if label.long else ((1, 2),)
    short = ShortEvidence(spans=spans, yes_no=label.yes_no, **scores)
    found = evidence([LongEvidence(candidate=long, logit=0, **scores)], [short], page.example_id)
    return msgspec.json.decode(
        msgspec.json.encode(msgspec.structs.replace(found, id=page.example_id.text)),
        type=type(found),
    )


@pytest.fixture
def answered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = ("id", "question", "answer", "context")
    write_table("q.csv", [header, *((*row, CONTEXT) for row in ROWS)])
    source = Source.of("q.csv")
    outputs.write_outputs("out", list(map(gold_evidence, read_examples(source))), Decider(), source)
    return source


def scores(capsys, predictions, gold="q.csv", **flags):
    capsys.readouterr()
    command("evaluate", gold=gold, predictions=predictions, json=True, **flags)
    return json.loads(capsys.readouterr().out)


def test_every_file_has_the_own_ids_and_no_cell_is_a_formula(answered):
    ids = [row[0] for row in ROWS]
    header, *rows = csv.reader(Path("out/answers.csv").read_text("utf-8-sig").splitlines())
    passage = CONTEXT.split("\n\n")[1]
    assert (
        ",".join(header)
        == "id,question,answer,passage,source,score,probability,heading,page_number"
    )
    assert rows[0] == ["'=cmd()", "'@What sum?", "'=1+2", passage, "q.csv", "1.5", "", "", ""]
    assert [row[2] for row in rows[1:]] == ["1:30", "Café Noir", "-5", "", "yes", ""]
    assert rows[4] == ["7", "Who?", "", "", "q.csv", "-1.0", "", "", ""]
    assert json.loads(Path("out/answers.json").read_text()) == {
        key: answer for key, _, answer in ROWS
    } | {"lost": ""}
    listed = json.loads(Path("out/predictions.json").read_text())["predictions"]
    assert [one["example_id"] for one in listed] == ids
    assert [one.id for one in EvidenceFile("out/evidence.jsonl")] == ids
    assert "\n'=cmd()_long," in Path("out/submission.csv").read_text()


@pytest.mark.parametrize("name", FILES)
def test_each_file_gives_the_same_scores_wherever_it_is(name, answered, capsys):
    if name in FILES[2:]:
        assert evaluate(read_gold(answered), read_predictions(f"out/{name}"))["short-f1"] == 1
    figures = scores(capsys, Path("out", name).rename(name))
    expected = {"questions": 7, "exact-match": 6 / 7, "token-f1": 6 / 7}
    expected |= {"yes-no-questions": 1, "yes-no-exact-match": 1, "other-token-f1": 5 / 6}
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert figures.get("short-f1") == (1 if name in FILES[2:] else None)


def test_answers_from_elsewhere_are_scored_and_compared(answered, capsys):
    rows = [["My run"], ["Answer", "ID"], ["at 1:30", "007"], ["", "7"], ["x", "other"]]
    write_table("mine.csv", rows, delimiter=";")
    command("evaluate", gold="q.csv", predictions="mine.csv")
    out, err = capsys.readouterr()
    assert "lacks 5 gold ids, which count as wrong: =cmd(), 1.5, Cold_long, ..." in err
    assert "has 1 ids that gold lacks, left out: other" in err
    assert "exact match" in out and "yes or no (1)" in out
    figures = scores(capsys, "mine.csv", compare_to="out/predictions.json")
    assert figures["token-f1"] == pytest.approx((2 / 3 + 1) / 7)
    assert figures["exact-match-difference"] == pytest.approx(-5 / 7)


def test_text_is_not_scored_against_positions(answered, pages):
    with pytest.raises(NqError, match=r"answers\.csv: holds answers as text, but .* positions"):
        command("evaluate", gold=pages["dev"], predictions="out/answers.csv")


def test_a_users_own_answers_csv_is_never_replaced_and_a_stale_one_is_set_aside(answered):
    Path("answers.csv").write_text("id,answer\n")
    with pytest.raises(NqError, match=r"answers\.csv: is not as nq writes it"):
        outputs.write_outputs("", EvidenceFile("out/evidence.jsonl"), Decider(), answered)
    assert Path("answers.csv").read_text() == "id,answer\n" and not Path("submission.csv").exists()
    outputs.write_outputs("out", [evidence()], Decider())
    assert sorted(path.name for path in Path("out").glob("[!.]*.*")) == sorted(outputs.FILE_NAMES)
    assert Path("out/superseded/predictions-1/answers.csv").exists()


def test_tuning_for_exact_match_gives_every_answer_that_pays(answered, capsys):
    unsure = [gold_evidence(page, score=-0.5) for page in read_examples(answered)]
    outputs.write_outputs("unsure", unsure, Decider(), answered)
    assert scores(capsys, "unsure/answers.csv")["exact-match"] == pytest.approx(1 / 7)
    flags = {"gold": "q.csv", "evidence": "unsure/evidence.jsonl", "metric": "exact_match"}
    command("tune", output_dir="tuned", **flags)
    as_text = capsys.readouterr().out.partition("As text")[2].splitlines()
    assert [line.split()[-2] for line in as_text[2:4]] == ["0.167", "1.000"]
    assert scores(capsys, "tuned/answers.csv")["exact-match"] == pytest.approx(6 / 7)

    command("tune", apply_to="out/evidence.jsonl", output_dir="bare", **flags)
    assert "give the questions as --input" in capsys.readouterr().err
    members = ["out/evidence.jsonl", "unsure/evidence.jsonl"]
    command("ensemble", evidence=members, input="q.csv", output_dir="both")
    assert json.loads(Path("both/answers.json").read_text())["1.5"] == "Café Noir"


def test_the_scores_are_those_of_squads_script(real_data, tmp_path, capsys):
    from official.nlp.tools import squad_evaluate_v2_0 as script

    path, rng = real_data / "squad/dev-v2.0-part.json", random.Random(0)
    articles, answers = json.loads(path.read_text())["data"], {}
    for paragraph in (one for article in articles for one in article["paragraphs"]):
        for question in paragraph["qas"]:
            near = rng.choice(question["answers"] or [{"text": "", "answer_start": 0}])
            start = max(0, near["answer_start"] - rng.choice([0, 0, 1, 9]))
            end = near["answer_start"] + len(near["text"]) + rng.choice([0, 0, 1, 20])
            answers[question["id"]] = paragraph["context"][start:end]
    (tmp_path / "answers.json").write_text(json.dumps(answers))
    figures = scores(capsys, tmp_path / "answers.json", gold=path)
    theirs = script._make_eval_dict(*script._get_raw_scores(articles, answers))
    assert 0.2 < figures["exact-match"] < figures["token-f1"] < 0.9
    assert 100 * figures["exact-match"] == pytest.approx(theirs["exact"], abs=1e-9)
    assert 100 * figures["token-f1"] == pytest.approx(theirs["f1"], abs=1e-9)
    gold = {
        q["id"]: q["answers"] for one in articles for own in one["paragraphs"] for q in own["qas"]
    }
    for group, has_answer in (("has-answer", True), ("no-answer", False)):
        ids = [name for name in gold if bool(gold[name]) == has_answer]
        theirs = script._make_eval_dict(*script._get_raw_scores(articles, answers), qid_list=ids)
        ours = [figures[f"{group}-{name}"] for name in ("exact-match", "token-f1", "questions")]
        assert ours == pytest.approx([theirs["exact"] / 100, theirs["f1"] / 100, theirs["total"]])


def test_a_table_has_a_column_for_each_kind_of_question_that_divides_the_file():
    def header(gold):
        scores = TextScores.of(dict(enumerate(gold)), {0: "oak", 1: ""})
        table = text_table(text_figures(scores)).splitlines()
        assert not any(line.rstrip().endswith(" -") for line in table)
        return table[0]

    assert re.search(r"with an answer \(1\) +with none \(1\)$", header([["oak"], []]))
    assert re.search(r"interval +yes or no \(1\) +others \(1\)$", header([["oak"], ["YES"]]))
    assert header([["oak"], ["elm"]]).endswith("interval")
