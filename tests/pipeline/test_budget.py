"""TRAIN_POSITIONS: how it is shared among stages, and what it buys."""

import pytest

from nq.data.readers.reading import Source
from nq.data.records import viewer
from nq.pipeline.records import create_records
from nq.pipeline.run import load_run
from nq.pipeline.training_job import TrainingJob
from nq.system.errors import NqError
from tests.builders import recipe_of

A_STEP = 16 * 48


def job_for(folder, pages, *gin_files, params):
    recipe = recipe_of(*gin_files, params=params)
    create_records(recipe, Source.of(pages["train"]), str(folder))
    return TrainingJob(recipe, str(folder), str(folder / "model"))


def test_the_stages_on_nq_share_it_by_their_weights():
    def shares(name):
        run = load_run([f"recipes/{name}.gin"], ["TRAIN_POSITIONS=2000"])
        return [stage.recipe.training.positions for stage in run.training_stages]

    assert shares("fourth_place") == [800, 100, 1000, 100]
    assert shares("sixth_place") == [None, 2000]


def test_it_takes_the_epochs_that_it_needs_and_never_overspends(tiny, pages, tmp_path):
    long = job_for(tmp_path, pages, tiny, params=[f"TRAIN_POSITIONS={41 * A_STEP - 1}"])
    windows = [epoch.windows for epoch in long.epochs]
    assert (long.schedule.steps, long.schedule.spent[-1]) == (40, 40 * A_STEP)
    assert len(windows) > 2 and sum(windows[:-1]) < 40 * 16 <= sum(windows)

    short = job_for(tmp_path, pages, tiny, params=[f"TRAIN_POSITIONS={2 * A_STEP}"])
    assert short.manifest == long.manifest
    assert (short.schedule.epochs, short.schedule.steps) == (1, 2)


def test_max_steps_still_caps_it(tiny, pages, tmp_path):
    job = job_for(tmp_path, pages, tiny, params=["TRAIN_POSITIONS=1000000000", "MAX_STEPS=30"])
    assert job.schedule.steps == 30 and len(job.manifest.epochs) < 20


def test_two_encoders_spend_twice(tiny, pages, tmp_path):
    params = [f"TRAIN_POSITIONS={20 * A_STEP}"]
    job = job_for(tmp_path, pages, "recipes/fourth_place.gin", tiny, params=params)
    assert (job.schedule.steps, job.schedule.spent[-1]) == (4, 8 * A_STEP)


def test_packed_windows_spend_the_rows_that_they_fill(tiny, pages, tmp_path):
    params = [f"TRAIN_POSITIONS={4 * A_STEP}"]
    job = job_for(tmp_path, pages, "recipes/best.gin", tiny, params=params)
    windows = list(viewer.read_windows(str(tmp_path), job.manifest, 1))
    steps, spent = 5, job.schedule.spent
    pieces = sum(len(window["roles"]) for window in windows[: 16 * steps])
    assert job.schedule.steps >= steps and pieces <= spent[steps] < 1.3 * pieces
    assert 3 * A_STEP < spent[-1] <= 4 * A_STEP


def test_a_budget_below_one_step_is_refused(tiny, pages, tmp_path):
    with pytest.raises(NqError, match="too few for one step"):
        job_for(tmp_path, pages, tiny, params=["TRAIN_POSITIONS=100"])


def test_records_that_end_too_soon_are_refused(tiny, records, tmp_path):
    recipe = recipe_of(tiny, params=["TRAIN_POSITIONS=10000000"])
    with pytest.raises(NqError, match="hold 2 epochs, but TRAIN_POSITIONS needs more"):
        TrainingJob(recipe, str(records), str(tmp_path)).check()
