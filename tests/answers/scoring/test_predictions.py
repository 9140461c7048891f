import gzip
import json

import pytest

from nq.answers.decide import Decider
from nq.answers.evidence import EvidenceFile
from nq.answers.outputs import write_outputs
from nq.answers.scoring.evaluation import evaluate, tables
from nq.answers.scoring.predictions import read_predictions
from nq.system.errors import NqError
from tests.builders import evidence, label, long_evidence, short_evidence

BIG = -9140154657058392803
GOLD = {BIG: [label((0, 10), [(2, 4)])], 2: [label((10, 20), yes_no="YES")], 3: [label()]}
CSV = f"""example_id,PredictionString
{BIG}_long,0:10
{BIG}_short,2:4
2_long,10:20
2_short,YES
3_long,
3_short,
"""


def read(tmp_path, text):
    (tmp_path / "predictions").write_text(text)
    return read_predictions(str(tmp_path / "predictions"))


def test_the_csv_and_the_json_give_the_same_answers_and_the_json_the_whole_curve(tmp_path):
    written = [
        evidence([long_evidence(0, 2)], [short_evidence(2, 4, -1)], example_id=BIG),
        evidence([long_evidence(1, -3)], example_id=2),
        evidence(example_id=3),
    ]
    write_outputs(str(tmp_path), written, Decider())
    assert (tmp_path / "submission.csv").read_text().split() == [
        "example_id,PredictionString",
        f"{BIG}_long,0:10",
        f"{BIG}_short,",
        "2_long,",
        "2_short,",
        "3_long,",
        "3_short,",
    ]
    csv, both = (
        evaluate(GOLD, read_predictions(str(tmp_path / n)))
        for n in ("submission.csv", "predictions.json")
    )
    for name in ("long-f1", "short-f1", "kaggle-f1"):
        assert csv[name] == both[name]
    assert (both["long-f1"], both["long-best-threshold-f1"]) == (pytest.approx(2 / 3), 1)
    assert (both["one-span-long-f1"], both["yes-no-long-f1"], both["no-answer-left-blank"]) == (
        1,
        0,
        1,
    )
    assert "0.667" in tables(both)
    stored = list(EvidenceFile(str(tmp_path / "evidence.jsonl")))
    assert [(one.longs, one.shorts) for one in stored] == [
        (one.longs, one.shorts) for one in written
    ]
    assert stored[0].answer.long_score == 2


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n") + "\r\n",
        CSV.replace(",", ";").replace("YES", "yes"),
        "my answers\n"
        + "".join(
            f'{n},"{line.replace(",", chr(34) + "," + chr(34))}"\n'
            for n, line in enumerate(CSV.split())
        ),
        json.dumps(
            {
                "predictions": [
                    {
                        "example_id": str(BIG),
                        "long_answer": {"start_token": 0, "end_token": 10},
                        "long_answer_score": "1.5",
                        "short_answers": [{"start_token": 2, "end_token": 4}],
                    },
                    {
                        "example_id": 2,
                        "long_answer": {"start_token": 10, "end_token": 20},
                        "short_answers": [{"start_token": -1, "end_token": -1}],
                        "yes_no_answer": "yes",
                    },
                    {"example_id": 3, "short_answers": [], "yes_no_answer": "none"},
                ]
            }
        ),
    ],
)
def test_files_as_people_write_them(tmp_path, text):
    assert evaluate(GOLD, read(tmp_path, text))["kaggle-f1"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("2:4", "2-4"), "predictions:3: '2-4' is not a short answer"),
        (CSV.replace("0:10", "YES"), "predictions:2: 'YES' is not a long answer"),
        (CSV.replace("2:4", "4:2"), "predictions:3: .*reversed"),
        (CSV.replace("10:20", "10:20:00"), "predictions:4: a spreadsheet turned"),
        (CSV.replace(str(BIG), "-9.14015E+18"), "rounded through a float"),
        (CSV.replace(str(BIG), str(int(float(BIG)))), "rounded through floats"),
        (CSV.replace(str(BIG), "-9140154657058390000"), "rounded through floats"),
        (CSV + "2_long,0:10\n", "predictions:8: 2_long occurs earlier"),
        ("example_id,PredictionString\n7_long,\n7_short,\n", "none of its ids"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("id,answer\n", "neither JSON nor a CSV"),
        ('{"predictions": []}', "holds no predictions"),
        ('{"predictions":\n[,]}', "predictions:2: is not nq_eval's JSON"),
    ],
)
def test_bad_predictions_name_the_cause(tmp_path, text, message):
    with pytest.raises(NqError, match=message):
        evaluate(GOLD, read(tmp_path, text))


def test_a_csv_may_be_compressed_and_hold_other_columns_in_any_encoding(tmp_path):
    noted = CSV.replace("\n", ",caf\u00e9\n").encode("windows-1252")
    (tmp_path / "predictions").write_bytes(gzip.compress(noted))
    assert evaluate(GOLD, read_predictions(f"{tmp_path}/predictions"))["kaggle-f1"] == 1


def test_missing_and_unknown_ids_are_named_and_missing_ones_are_blank(tmp_path, capsys):
    figures = evaluate(GOLD, read(tmp_path, CSV.replace("\n2_", "\n77_")))
    assert figures["long-f1"] == pytest.approx(2 / 3)
    notices = capsys.readouterr().err
    assert "count as blank: 2\n" in notices and "left out: 77\n" in notices


def test_an_answer_with_no_score_is_pointed_out(tmp_path, capsys):
    read(tmp_path, '{"predictions": [{"example_id": 2, "yes_no_answer": "NO"}, {"example_id": 3}]}')
    assert "1 answers with no score, taken as 0: 2" in capsys.readouterr().err


def test_evidence_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "evidence").write_text('{"format_version": 2}\n')
    with pytest.raises(NqError, match="evidence:1: has format version 2"):
        list(EvidenceFile(str(tmp_path / "evidence")))
