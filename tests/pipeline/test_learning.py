"""Models learn generated pages: one from random weights and, slowly, every recipe on BERT-tiny."""

import json
import random

import pytest

from nq.data.readers import synthetic
from tests.builders import ENSEMBLES, NO_TRAINING, RECIPES, command, page, recipe_of, write_pages
from tests.tiny_checkpoints import NEWER_FAMILIES, write_checkpoint

SPANS = ["year", "span", "table"]
GATES = ["North", "South", "Old"]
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
    "whole_page": [*SPANS, "nested", "long", "yes_no"],
    "eighth_place": SPANS,
    "fourth_place": SPANS,
}


def f1_scores(gold, predictions, capsys):
    capsys.readouterr()
    command("evaluate", gold=gold, predictions=predictions, json=True)
    figures = json.loads(capsys.readouterr().out)
    return figures["long-f1"], figures["short-f1"]


@pytest.mark.long
@pytest.mark.parametrize(
    "family", ["bert", *(pytest.param(one, marks=pytest.mark.slow) for one in NEWER_FAMILIES)]
)
def test_a_generated_model_learns_to_answer_unseen_pages(family, tmp_path, capsys):
    """A page lists four facts, so a model that ignores the question stays far below this."""
    pages = {
        name: write_pages(tmp_path / name, synthetic.generate(count, seed, SPANS, facts_a_page=3))
        for seed, (name, count) in enumerate({"train": 1500, "dev": 50, "test": 100}.items())
    }
    checkpoint = write_checkpoint(tmp_path / "checkpoint", family)
    epochs = 8 if family == "electra" else 4  # Its embeddings are half as wide.
    params = ["MAX_LENGTH=96", "STRIDE=64", f"EPOCHS={epochs}", "Training.eval_every=9999"]
    params += ["Encoder.dropout=0.0", "Encoder.attention_dropout=0.0", "Hardware.steps_per_call=50"]
    command("run", output_dir=tmp_path, gin_file=checkpoint / "tiny.gin", gin_param=params, **pages)
    scores = f1_scores(pages["test"], tmp_path / "submission.csv", capsys)
    print(f"{family}: long F1 {scores[0]:.3f}, short F1 {scores[1]:.3f}")
    assert min(scores) >= 0.9


def joined_pages(count, seed, far_share=1.0, odds=(1, 1, 1)):
    """The first passage names a gate. Over 512 pieces on, each of three gates has its animal."""
    rng = random.Random(seed)
    for number in range(count):
        gates = rng.sample(GATES, 3)
        gold = gates.index(rng.choices(GATES, odds)[0])
        between = (
            rng.randint(54, 58) if rng.random() < far_share else rng.choice([0, 0, 0, 1, 2, 5])
        )
        text = f"<P> The flag is on {gates[gold]} Gate . </P> "
        text += "<P> It is famous because poets wrote there . </P> " * between
        start = len(text.split()) + 4 * gold + 2
        animals = rng.choices(synthetic.WORDS["animal"], k=3)
        text += " ".join(f"<P> {g.lower()} {a} </P>" for g, a in zip(gates, animals, strict=True))
        question, shorts = "which animal lives at the flag", [(start, start + 1)]
        yield page(text, question, gold - 3, shorts, example_id=number)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["whole_page", "second_place", "best_v2"])
def test_only_the_whole_page_joins_two_distant_passages(name, tmp_path, capsys):
    """All have the same encoder and pages. A guess among the three passages scores 0.33."""
    pages = {
        # On near passages it learns what to look for, which is slow to find among 600 pieces.
        # With even odds, neither passage alone would give a gradient, and it may stay at a guess.
        "train": write_pages(tmp_path / "train", joined_pages(12000, 0, 0.15, odds=(4, 2, 1))),
        "dev": write_pages(tmp_path / "dev", joined_pages(30, 1)),
        "test": write_pages(tmp_path / "test", joined_pages(150, 2)),
    }
    gin = [f"recipes/{name}.gin", write_checkpoint(tmp_path / "tiny", "modernbert") / "encoder.gin"]
    params = ["BATCH_SIZE=16", "LEARNING_RATE=7e-3", "EPOCHS=1", "Training.head_rate=1.0"]
    params += ["Encoder.dropout=0.0", "Encoder.attention_dropout=0.0", "Hardware.steps_per_call=50"]
    params += ["ACCUMULATION_STEPS=4", "Hardware.gradient_checkpointing=False"]  # for speed
    params += ["MAX_LENGTH=1024", "STRIDE=512"] * (name == "whole_page")
    params += ["Hardware.length_buckets=4"]
    command("run", output_dir=tmp_path, gin_file=gin, gin_param=params, **pages)
    scores = f1_scores(pages["test"], tmp_path / "submission.csv", capsys)
    print(f"{name}: long F1 {scores[0]:.3f}, short F1 {scores[1]:.3f}")
    assert min(scores) >= 0.9 if name == "whole_page" else max(scores) < 0.5

    recipe, example = recipe_of(*map(str, gin)), next(joined_pages(1, seed=0))
    tokenized = recipe.windowing(recipe.vocabulary()).page(example, training=False)
    is_far = tokenized.opens[-3] - tokenized.closes[0] > 512
    assert is_far or recipe.segmenter.ONE_CANDIDATE_A_WINDOW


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


OWN_DATA = "recipes/own_data.gin"  # It needs a checkpoint that answers, which BERT-tiny is not.


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*RECIPES, *ENSEMBLES} - {*NO_TRAINING, OWN_DATA}))
def test_a_recipe_runs_all_its_stages_on_real_pages(name, real_data, tmp_path):
    command(
        "run",
        output_dir=tmp_path,
        gin_file=[name, "encoders/bert_tiny.gin"],
        gin_param=["MAX_STEPS=2", "BATCH_SIZE=4", "MAX_LENGTH=512", "STRIDE=256"],
        train=real_data / "nq/train-16.jsonl",
        squad=real_data / "squad/dev-v2.0-part.json",
        dev=real_data / "nq/train-2.original.jsonl.gz",
        test=real_data / "nq/dev-10.original.jsonl.gz",
        max_examples=16,
    )
    assert len((tmp_path / "submission.csv").read_text().splitlines()) == 21
