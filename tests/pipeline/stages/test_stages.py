"""Recipes of several stages, on a tiny generated model."""

import json
import shutil

import numpy as np
import pytest

from nq.answers.evidence import EvidenceFile
from nq.data.readers.reading import Source, read_examples
from nq.data.records import mined
from nq.inference.model_folder import open_model_folder
from nq.pipeline.stages import mine
from nq.pipeline.stages.combine import survival_rate
from tests.builders import command, label, weights_of


@pytest.fixture
def run(tiny, pages, tmp_path):
    def run(name, *params, encoder=tiny, **flags):
        command(
            "run",
            output_dir=tmp_path,
            gin_file=[name, encoder],
            gin_param=["MAX_STEPS=2", "EPOCHS=1", *params],
            **pages | flags,
        )

    return run


def moved(first, second):
    before, after = weights_of(first), weights_of(second)
    return {name.split(".")[0] for name in before if not np.array_equal(before[name], after[name])}


@pytest.mark.long
@pytest.mark.eager
def test_squad_comes_first_or_is_skipped_with_a_notice(run, checkpoints, tmp_path, capsys):
    questions = [
        {"id": "a", "question": "Who?", "answers": [{"text": "fox", "answer_start": 2}]},
        {"id": "b", "question": "Why?", "answers": []},
    ]
    squad = tmp_path / "squad.json"
    squad.write_text(
        json.dumps({"data": [{"paragraphs": [{"context": "A fox.", "qas": questions}]}]})
    )
    encoder = checkpoints["albert"] / "tiny.gin"
    run("recipes/sixth_place.gin", encoder=encoder, stage="squad")
    assert "the stage squad is skipped" in capsys.readouterr().err
    run(
        "recipes/sixth_place.gin",
        "model/Training.learning_rate=1e-30",
        encoder=encoder,
        squad=squad,
    )
    first, second = (
        weights_of(tmp_path / stage)["cross_outputs.weight"] for stage in ("squad", "model")
    )
    np.testing.assert_equal(first, second)
    assert (tmp_path / "submission.csv").exists()


@pytest.mark.eager
def test_training_starts_from_a_model_with_another_head_and_other_tokens(
    run, finished_run, tmp_path, capsys
):
    run("recipes/ninth_place.gin", "LEARNING_RATE=1e-30", init_from=finished_run / "model")
    assert "has no matching pooler, type_outputs" in capsys.readouterr().err
    np.testing.assert_equal(
        *(weights_of(folder / "model")["qa_outputs.weight"] for folder in (finished_run, tmp_path))
    )
    assert open_model_folder(str(tmp_path / "model")).decider.rules[2].long_weights


@pytest.mark.long
def test_distillation_and_frozen_weights(run, tmp_path):
    run("recipes/fourth_place.gin", dev=[])
    heads = {"qa_outputs", "pooler", "type_outputs"}
    assert any(name.startswith("partner.") for name in weights_of(tmp_path / "teacher"))
    assert moved(tmp_path / "teacher", tmp_path / "teacher_heads") == heads
    assert moved(tmp_path / "student", tmp_path / "model") == heads
    assert len(list((tmp_path / "records").iterdir())) == 1


@pytest.mark.long
@pytest.mark.eager
def test_a_run_stopped_while_mining_goes_on_without_training_again(
    run, pages, tmp_path, monkeypatch, capsys
):
    write_shard = mined.write_shard

    def stop_at_the_second(path, batch):
        if path.endswith("00001.npz"):
            raise KeyboardInterrupt
        write_shard(path, batch)

    monkeypatch.setattr(mine, "PAGES_PER_SHARD", 25)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mined, "write_shard", stop_at_the_second)
        run("recipes/first_place.gin")
    capsys.readouterr()
    run("recipes/first_place.gin")
    out = capsys.readouterr().out
    assert (
        "uniform is trained already" in out
        and "Resuming after 25 pages" in out
        and out.count("Training for") == 1
    )
    scores = mined.MinedScores(str(tmp_path / "mined"))
    for example in read_examples(Source.of(pages["train"])):
        assert np.isfinite(scores.of(example)).all() and scores.of(example).dtype == np.float16


@pytest.mark.eager
def test_a_cascade_of_two_tokenizers_is_one_folder(run, checkpoints, pages, tmp_path, capsys):
    params = [
        "Run.stages=[@small/Train(), @large/Train(), @Combine()]",
        "small/Train.name='small'",
        "large/Train.name='large'",
        "large/Recipe.encoder=@large/checkpoint_encoder()",
        f"large/checkpoint_encoder.weights={str(checkpoints['roberta'])!r}",
        "Ensemble.members=['small', 'large']",
        "Ensemble.proposer='small'",
        "Ensemble.candidates_kept=2",
    ]
    run("recipes/eighth_place.gin", *params)
    assert "survives the cut to 2" in capsys.readouterr().out
    run("recipes/eighth_place.gin", *params)
    assert "The ensemble in" in capsys.readouterr().out
    for name in ("small", "large"):
        shutil.rmtree(tmp_path / name)
    command(
        "predict", model_dir=tmp_path / "model", input=pages["test"], output_dir=tmp_path / "again"
    )
    assert (tmp_path / "again/submission.csv").read_text() == (
        tmp_path / "submission.csv"
    ).read_text()
    for evidence in EvidenceFile(str(tmp_path / "again/evidence.jsonl")):
        assert len(evidence.longs) == sum(end - start for start, end in evidence.read) == 2


def test_survival_counts_answerable_questions_only():
    gold = {1: [label((0, 5))], 2: [label((5, 9))], 3: [label()]}
    assert survival_rate({1: [(0, 5)], 2: [(0, 5)], 3: []}, gold) == 0.5
