import csv

import pytest

from nq.config import resolve
from nq.experiments import sweeps
from nq.experiments.sweeps import Result
from nq.pipeline.run import load_run
from nq.recipes.loading import read_settings
from nq.recipes.search_space import LogUniform, Sweep, Trial
from nq.system.errors import NqError
from tests.builders import command

pytestmark = pytest.mark.eager


@pytest.mark.parametrize(
    "path", sorted(resolve.SHIPPED.glob("sweeps/*.gin")), ids=lambda path: path.name
)
def test_each_trial_of_a_shipped_sweep_is_another_run(path):
    trials = resolve.build(Sweep, read_settings([str(path)], [])).trials()
    runs = {load_run([str(path), *trial.gin_files], trial.gin_params) for trial in trials}
    assert len(runs) == len(trials) >= 6


def test_a_random_search_repeats_itself_and_keeps_to_its_range():
    sweep = Sweep(
        parameters={"RATE": LogUniform(low=1e-5, high=1e-3), "A": ["@B()", "c"]}, random_trials=20
    )
    assert sweep.trials() == sweep.trials()
    rates = sorted(trial.values["RATE"] for trial in sweep.trials())
    assert 1e-5 <= rates[0] < rates[5] < 1e-4 < rates[-1] <= 1e-3
    assert {trial.gin_params[1] for trial in sweep.trials()} == {"A = @B()", "A = 'c'"}


def test_seeds_give_a_mean_and_a_spread_and_text_stays_text(tmp_path):
    def result(value, seed, score):
        return Trial({"A": value}, seed), Result(
            fingerprint="", scores=dict.fromkeys(sweeps.SCORES, score)
        )

    ranked = sweeps.rank(
        [result("b", 0, 0.1), result("@B()", 0, 0.2), result("@B()", 1, 0.4)], "nq_eval"
    )
    assert "0.300 ± 0.141" in sweeps.table(ranked).splitlines()[2]
    rows = csv.DictReader(sweeps.as_csv(ranked).decode().splitlines())
    assert [row["A"] for row in rows] == ["'@B()", "b"]


@pytest.mark.long
def test_a_sweep_is_split_outlives_a_failure_shares_records_and_resumes(
    tiny, pages, tmp_path, capsys
):
    def sweep(**flags):
        params = ["Sweep.parameters={'MAX_STEPS': [1, 0, 2]}"]
        command(
            "sweep",
            output_dir=tmp_path,
            train=pages["train"],
            dev=pages["dev"],
            gin_file=tiny,
            gin_param=params,
            **flags,
        )
        return capsys.readouterr().out, list(
            csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
        )

    out, rows = sweep(num_shards=2)
    assert sorted((row["MAX_STEPS"], row["finished"], row["waiting"]) for row in rows) == [
        ("0", "0", "1"),
        ("1", "1", "0"),
        ("2", "1", "0"),
    ]
    assert len(list(tmp_path.glob("records/*/*/manifest.json"))) == 1
    out, rows = sweep()
    assert out.count("is finished already") == 2 and "MAX_STEPS = 0: Training.max_steps = 0" in out
    assert (rows[-1]["MAX_STEPS"], rows[-1]["failed"]) == ("0", "1")
    assert len(list(tmp_path.glob("hparams/*/events*"))) == 2


def test_a_mistyped_parameter_stops_the_sweep_at_once(pages, tmp_path):
    with pytest.raises(NqError, match="unknown macro EPOCS"):
        command(
            "sweep",
            output_dir=tmp_path,
            train=pages["train"],
            holdout=0.1,
            gin_param="Sweep.parameters={'EPOCS': [1]}",
        )
