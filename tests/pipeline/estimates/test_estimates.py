"""Preflight's arithmetic against the TPU compiler's figures, with the errors in docs/tpu.md."""

import pytest

from nq.devices.tpu import GIB
from nq.devices.tpu_compiler import TpuType
from nq.pipeline.estimates import host_costs
from nq.pipeline.estimates.preflight import (
    NQ_DEV_PAGES,
    NQ_TRAIN_PAGES,
    WINDOWS_PER_EPOCH,
    Preflight,
)
from nq.pipeline.run import load_run
from nq.pipeline.stages.mine import Mine

V5E = TpuType.parse("v5e-8")


def training(name, tpu=V5E, *params):
    """The GiB and the seconds of each stage's step."""
    run, preflight = load_run([f"{name}.gin"], params), Preflight(tpu, by_arithmetic=True)
    for stage in run.training_stages:
        teacher = run.training_stage(stage.teacher).recipe if stage.teacher else None
        plan = preflight.plan(stage.recipe, teacher)
        cost = preflight.training_cost(stage.recipe, teacher, plan)
        yield cost.memory / GIB, cost.seconds(tpu, plan.usual_passes)


def minutes(name, stages=None, dev=True):
    """With the compiled totals' counts: 495,000 windows an epoch, and 7,700 pieces a page."""
    run, total = load_run([f"{name}.gin"]), 0
    for stage, (_, step) in zip(run.training_stages[:stages], training(name), strict=False):
        recipe, segmenter = stage.recipe, stage.recipe.segmenter
        windows = 132_000 if stage.data == "squad" else WINDOWS_PER_EPOCH
        total += step * recipe.training.steps_for(windows * recipe.training.epochs)
        if not segmenter.ONE_CANDIDATE_A_WINDOW:
            rows = round(7700 / segmenter.strides()["PREDICT_STRIDE"])
        else:
            rows = 131 if segmenter.nested else 39
            rows *= 100 / recipe.max_length if recipe.hardware.packing else 1
        pages = NQ_DEV_PAGES * recipe.training.epochs * (dev and stage.data == "train")
        is_mined = any(isinstance(one, Mine) and one.model == stage.name for one in run.stages)
        a_batch = Preflight(V5E, by_arithmetic=True).prediction_cost(recipe).seconds(V5E)
        total += (pages + NQ_TRAIN_PAGES * is_mined) * rows * a_batch / (16 * V5E.devices)
    return total / 60


def test_the_figures_that_set_the_constants():
    one_chip = TpuType.parse("v5e-1")
    assert next(training("recipes/second_place")) == pytest.approx((8.0, 0.085), 0.02)
    assert next(training("recipes/second_place", one_chip)) == pytest.approx((11.1, 0.587), 0.02)
    assert next(training("recipes/ninth_place"))[0] == pytest.approx(11.2, 0.02)
    assert list(training("recipes/first_place"))[1][1] == pytest.approx(0.058, 0.02)
    assert minutes("recipes/second_place") == pytest.approx(26, 0.02)
    assert minutes("recipes/first_place") == pytest.approx(72, 0.05)


@pytest.mark.parametrize(
    ("name", "params", "compiled"),
    [
        ("recipes/third_place", [], 5.6),
        ("recipes/eighth_place", ["CandidateHead.types=@BinaryType()"], 7.4),
        ("recipes/first_place", [], 9.0),
        ("recipes/fourth_place", [], 16.0),
        ("recipes/sixth_place", [], 8.0),
        ("recipes/second_place", ["BATCH_SIZE=2048", "ACCUMULATION_STEPS=1"], 84),
    ],
)
def test_memory_that_was_held_out(name, params, compiled):
    estimate = max(memory for memory, _ in training(name, V5E, *params))
    print(f"{name} {params}: {estimate:.1f} GiB for {compiled}, {estimate / compiled - 1:+.0%}")
    assert estimate == pytest.approx(compiled, rel=0.05 if compiled <= 16 else 0.3)


@pytest.mark.parametrize(
    ("name", "compiled"),
    [
        ("recipes/baseline", 15),
        ("recipes/third_place", 21),
        ("recipes/third_place_dense", 26),
        ("recipes/fourth_place", 62),
        ("recipes/sixth_place", 32),
        ("recipes/seventh_place", 16),
        ("recipes/seventh_place_a", 13),
        ("recipes/eighth_place", 71),
        ("recipes/ninth_place", 15),
        ("ensembles/third_place", 74),
        ("ensembles/seventh_place_abc", 42),
        ("ensembles/seventh_place_cde", 39),
    ],
)
def test_time_that_was_held_out(name, compiled):
    # The 4th place's figure is for the training of three stages.
    estimate = minutes(name, 3, dev=False) if "fourth" in name else minutes(name)
    print(f"{name}: {estimate:.1f} min for {compiled}, {estimate / compiled - 1:+.0%}")
    assert estimate == pytest.approx(compiled, rel=0.2)


def windows_an_epoch(name):
    recipe = load_run([f"recipes/{name}.gin"]).training_stage().recipe
    return host_costs.count_windows(recipe).trained * NQ_TRAIN_PAGES


def test_counted_windows_match_the_2nd_places_own_count():
    assert windows_an_epoch("second_place") == pytest.approx(WINDOWS_PER_EPOCH, rel=0.1)


def test_each_recipe_has_its_own_count():
    """The 9th place keeps a fifth of all empty windows, at a stride of 128."""
    assert windows_an_epoch("ninth_place") > 4 * windows_an_epoch("second_place")
