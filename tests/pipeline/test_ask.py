"""Answers with no training, and questions about any page."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import nq
from nq.answers.evidence import Answer, EvidenceFile
from nq.data.documents.saved_page import from_text
from nq.data.example import Span
from nq.data.readers.reading import Source, read_examples
from nq.pipeline.answerer import Reply
from nq.system.errors import NqError
from tests.builders import ZERO_SHOT, command
from tests.tiny_checkpoints import WIDTH

ALWAYS = ["Thresholds.long=-99.0", "Thresholds.short=-99.0"]


@pytest.fixture(scope="module")
def public(checkpoints, tmp_path_factory):
    """Settings for a tiny checkpoint that has a ranking head as well as a span head."""
    folder = shutil.copytree(checkpoints["bert"], tmp_path_factory.mktemp("public") / "bert")
    shapes = {"bert.pooler.dense": (WIDTH, WIDTH), "classifier": (1, WIDTH)}
    arrays, rng = (
        safetensors.numpy.load_file(folder / "model.safetensors"),
        np.random.default_rng(0),
    )
    for name, shape in shapes.items():
        arrays[f"{name}.weight"] = rng.normal(size=shape).astype(np.float32)
        arrays[f"{name}.bias"] = np.zeros(shape[:1], np.float32)
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    params = [f"checkpoint_encoder.weights='{folder}'", *ALWAYS]
    return {"gin_file": ["encoders/from_checkpoint.gin"], "gin_param": params}


def test_predict_needs_no_model_folder_and_run_makes_one_that_agrees(
    public, pages, tmp_path, capsys
):
    command("predict", input=pages["test"], output_dir=tmp_path / "direct", **public)
    out, err = capsys.readouterr()
    assert "public weights answer, by recipes/zero_shot.gin" in err
    assert "submission.csv passes the submission check" in out
    settings = public | {"gin_file": [ZERO_SHOT, *public["gin_file"]]}
    unused = {"train": pages["train"], "holdout": 0.1, "init_from": tmp_path}
    command("run", test=pages["test"], output_dir=tmp_path / "run", **settings, **unused)
    err = capsys.readouterr().err
    assert all(f"Notice: --{name} is not used" in err for name in unused)
    direct, stored = (
        list(EvidenceFile(f"{tmp_path}/{n}/evidence.jsonl")) for n in ("direct", "run")
    )
    assert direct == stored
    assert all(0 < len(one.longs) <= 2 and one.answer.shorts for one in direct)
    examples = list(read_examples(Source.of(pages["test"])))
    for answer, one in zip(
        nq.Answerer(tmp_path / "run/model").answers(examples), direct, strict=True
    ):
        assert (answer.long, answer.shorts) == (one.answer.long, one.answer.shorts)


def test_a_checkpoint_without_the_head_is_refused(tiny, pages, tmp_path):
    with pytest.raises(NqError, match=r"lacks the weight pooler.weight"):
        command("predict", input=pages["test"], output_dir=tmp_path, gin_file=tiny)


def test_ask_prints_only_json_when_asked_and_loads_each_model_once(
    public, tmp_path, capsys, monkeypatch
):
    from nq.inference.predictor import Predictor

    loads, load = [], Predictor.load
    monkeypatch.setattr(Predictor, "load", lambda *given: loads.append(given) or load(*given))
    (tmp_path / "page").write_text("<p>It was founded in 1850.<script>no</script>")
    command("ask", page=tmp_path / "page", question=["When?", "Why?"], json=True, **public)
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert (first["question"], second["question"], len(loads)) == ("When?", "Why?", 2)
    assert first["long_answer"] == "It was founded in 1850."
    assert f"[[{first['short_answer']}]]" in first["marked_long_answer"]


def test_how_a_reply_reads():
    def shown(long_score, short_score, **fields):
        answer = Answer(long=Span(0, 6), long_score=long_score, short_score=short_score, **fields)
        return str(Reply.of("When?", from_text("Built in 1850."), answer)).splitlines()[1:]

    assert shown(2, 1, shorts=(Span(3, 4),)) == [
        "Short answer (score 1.0): 1850",
        "Long answer (score 2.0): Built in [[1850]].",
    ]
    assert shown(2, 1, shorts=(Span(3, 4), Span(1, 2))) == [
        "Short answer (score 1.0): Built; 1850",
        "Long answer (score 2.0): [[Built]] in [[1850]].",
    ]
    assert shown(2, 1, yes_no="YES")[0] == "Short answer (score 1.0): YES"
    assert shown(2, -1, shorts=(Span(3, 4),))[0] == "Short answer (score -1.0): none"
    assert shown(-2, -1) == ["The page has no answer (score -2.0)."]


@pytest.mark.slow
def test_public_weights_read_prose_tables_and_lists(tmp_path):
    (tmp_path / "page").write_text(
        "<h1>Far Mill</h1><p>Far Mill is a windmill in Kent. It was built by the town in 1850.</p>"
        "<table><tr><th>Height<td>21 metres<tr><th>Sails<td>Four</table>"
        "<ul><li>Opening hours: noon to dusk<li>Entry fee: 5 pounds</ul>"
    )
    answers = {
        "When was Far Mill built?": "1850",
        "What is the height?": "21 metres",
        "What is the entry fee for Far Mill?": "5 pounds",
    }
    # A bare row does not name its subject, so it can score below the shipped thresholds, and
    # loses to a paragraph that does if the question names it too.
    questions = [*answers, "Who won the world cup in 1998?"]
    *replies, unrelated = nq.Answerer(gin_params=ALWAYS).ask_all(questions, tmp_path / "page")
    assert all(reply.long_score > unrelated.long_score for reply in replies)
    assert [reply.short_answer for reply in replies] == list(answers.values())
