"""What a release stored for SQuAD files, whose words it numbered in another way."""

import json
import shutil
from pathlib import Path

import pytest

from nq.answers.evidence import EvidenceFile
from nq.data.readers.reading import Source, read_examples
from nq.system.errors import NqError
from tests.builders import command, weights_of
from tests.released import runs
from tests.released.pin_squad import SHIFTED, SOUND


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "bdbe001/squad.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)


def records(run):
    return {path: path.read_bytes() for path in Path(run, "records").rglob("*.tfrecord")}


@pytest.mark.parametrize("has_records", [True, False])
def test_a_sound_file_is_not_trained_on_again_and_its_answers_gain_their_ids(has_records, capsys):
    before, weights = records("sound"), Path("sound/model/weights.safetensors").read_bytes()
    if not has_records:
        shutil.rmtree("sound/records")
    command("run", output_dir="sound", **SOUND)
    assert "is trained already" in capsys.readouterr().out
    assert records("sound") == before
    assert Path("sound/model/weights.safetensors").read_bytes() == weights
    assert list(json.loads(Path("sound/answers.json").read_text()))[:2] == ["1850", "1851"]
    # Both have the two paragraphs' positions, but a model folder holds no own id.
    for folder, own_id in (("sound", "1850"), ("sound/model/dev", None)):
        first = next(iter(EvidenceFile(f"{folder}/evidence.jsonl")))
        assert (first.id or None, first.read) == (own_id, ((0, 2),))


@pytest.mark.long
def test_records_from_wrong_offsets_are_made_again(capsys):
    before = weights_of("shifted/model")
    command("run", output_dir="shifted", **SHIFTED)
    err = capsys.readouterr().err
    assert "were made from wrong answer offsets in shifted.json, so they are made again" in err
    assert "12 answer offset(s) missed their text, and were mended" in err
    assert weights_of("shifted/superseded/model-1").keys() == before.keys()

    (old,) = (one for one in Path("shifted/records").iterdir() if one.name in err)
    flags = {"input": "shifted.json", "output_dir": old, "gin_file": runs.TINY}
    command("create_tfrecords", **flags)
    assert "so they are made again" in capsys.readouterr().err
    command("view_records", records_dir=old, id="1850")
    assert "in [[short: 1850 :short]]" in capsys.readouterr().out


def test_stored_answers_keep_their_scores(capsys):
    assert next(read_examples(Source.of("sound.json"))).label.shorts != ((16, 17),)
    command("evaluate", gold="sound.json", predictions="right.csv", json=True)
    figures = json.loads(capsys.readouterr().out)
    assert [figures[name] for name in ("long-f1", "short-f1", "exact-match")] == [1, 1, 1]

    command("tune", gold="sound.json", evidence="sound/evidence.jsonl", output_dir="tuned")
    assert "東京都 is old. The mill was built in 1850" in Path("tuned/answers.csv").read_text()
    capsys.readouterr()
    matches = set()
    for name in ("answers.csv", "predictions.json"):
        command("evaluate", gold="sound.json", predictions=f"tuned/{name}", json=True)
        matches.add(json.loads(capsys.readouterr().out)["exact-match"])
    assert matches == {7 / 12}


def test_answers_that_are_numbered_in_two_ways_are_not_compared():
    command("predict", model_dir="sound/model", input="sound.json", output_dir="new")
    flags = {"evidence": "sound/evidence.jsonl", "compare_to": "new/evidence.jsonl"}
    with pytest.raises(NqError, match=r"from nq 0\.1\.0, which numbered these words in another"):
        command("report", gold="sound.json", output="report.html", **flags)
