"""Models learn generated pages: one from random weights and, slowly, every recipe on BERT-tiny."""

import json

import pytest

from nq.data import synthetic
from tests.builders import ENSEMBLES, RECIPES, ZERO_SHOT, command, write_checkpoint, write_pages

SPANS = ["year", "span", "table"]
# The kinds of answer that each recipe can predict. All are trained on every kind.
KINDS = {
    "second_place": [*SPANS, "nested", "long"],
    "baseline": SPANS,
    "third_place": [*SPANS, "yes_no"],
    "sixth_place": [*SPANS, "nested", "long", "yes_no"],
    "seventh_place": [*SPANS, "yes_no"],
    "ninth_place": [*SPANS, "nested", "long", "yes_no"],
    "first_place": [*SPANS, "nested", "long", "yes_no"],
    "best": [*SPANS, "nested", "long", "yes_no"],
    "best_v2": [*SPANS, "several", "long", "yes_no"],  # It may give the list around an item.
    "second_place_kinds": synthetic.KINDS,
    "eighth_place": SPANS,
    "fourth_place": SPANS,
}


def f1_scores(gold, predictions, capsys):
    capsys.readouterr()
    command("evaluate", gold=gold, predictions=predictions, json=True)
    figures = json.loads(capsys.readouterr().out)
    return figures["long-f1"], figures["short-f1"]


def test_a_generated_model_learns_to_answer_unseen_pages(tmp_path, capsys):
    """A page lists four facts, so a model that ignores the question stays far below this."""
    pages = {
        name: write_pages(tmp_path / name, synthetic.generate(count, seed, SPANS, facts_a_page=3))
        for seed, (name, count) in enumerate({"train": 1500, "dev": 50, "test": 100}.items())
    }
    checkpoint = write_checkpoint(tmp_path / "checkpoint", "bert")
    params = ["MAX_LENGTH=96", "STRIDE=64", "EPOCHS=4", "Training.eval_every=1000"]
    params += ["Encoder.dropout=0.0", "Encoder.attention_dropout=0.0", "Hardware.steps_per_call=50"]
    command("run", output_dir=tmp_path, gin_file=checkpoint / "tiny.gin", gin_param=params, **pages)
    assert min(f1_scores(pages["test"], tmp_path / "submission.csv", capsys)) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_a_recipe_learns_generated_pages(name, tmp_path, capsys):
    pages = {
        "train": write_pages(tmp_path / "train", synthetic.generate(4000, 0)),
        "dev": write_pages(tmp_path / "dev", synthetic.generate(150, 1, KINDS[name])),
        "test": write_pages(tmp_path / "test", synthetic.generate(300, 2, KINDS[name])),
    }
    command(
        "run", output_dir=tmp_path / "run", gin_file=[f"recipes/{name}.gin", "demo.gin"], **pages
    )
    long, short = f1_scores(pages["test"], tmp_path / "run/predictions.json", capsys)
    print(f"{name}: long F1 {long:.3f}, short F1 {short:.3f}")
    assert min(long, short) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in RECIPES + ENSEMBLES if name != ZERO_SHOT])
def test_a_recipe_runs_all_its_stages_on_real_pages(name, real_data, tmp_path):
    command(
        "run",
        output_dir=tmp_path,
        gin_file=[name, "encoders/bert_tiny.gin"],
        gin_param=["MAX_STEPS=2", "BATCH_SIZE=4"],
        train=real_data / "nq/train-16.jsonl",
        squad=real_data / "squad/dev-v2.0-part.json",
        dev=real_data / "nq/train-2.original.jsonl.gz",
        test=real_data / "nq/dev-10.original.jsonl.gz",
        max_examples=16,
    )
    assert len((tmp_path / "submission.csv").read_text().splitlines()) == 21
