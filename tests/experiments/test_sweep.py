import csv
import json
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from nq import api
from nq.config import resolve
from nq.experiments.sweep_results import SweepResults
from nq.experiments.sweeps import Result, Trials
from nq.pipeline.run import load_run
from nq.recipes.loading import read_settings
from nq.recipes.search_space import LogUniform, Sweep, Trial, read_sweep
from nq.system.errors import NqError
from tests.builders import command

pytestmark = pytest.mark.eager


@pytest.mark.parametrize(
    "path", sorted(resolve.SHIPPED.glob("sweeps/*.gin")), ids=lambda path: path.name
)
def test_each_trial_of_a_shipped_sweep_is_another_run(path):
    trials = read_sweep(read_settings([str(path)], [])).trials()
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


def test_parts_need_no_quotes_and_keep_their_scopes(tiny, tmp_path):
    (tmp_path / "sweep.gin").write_text(
        "OPTIMIZERS = [@slow/AdamW(), '@LAMB()']\nslow/AdamW.beta_2 = 0.9999\n"
        "Sweep.parameters = {'Training.optimizer': %OPTIMIZERS,"
        " 'Decider.rules': [[@TopLevelRule()]]}"
    )
    gin_files = [tiny, str(tmp_path / "sweep.gin")]
    trials = read_sweep(read_settings(gin_files, [])).trials()
    slow, lamb = (load_run(gin_files, own.gin_params).stages[0].recipe for own in trials)
    assert trials[0].values["Training.optimizer"] == "@slow/AdamW()"
    assert (slow.training.optimizer.beta_2, lamb.training.optimizer.beta_2) == (0.9999, 0.999)
    assert [type(rule).__name__ for rule in lamb.decider.rules] == ["TopLevelRule"]


def result(values, seed, **right):
    """Of 100 questions, so many are right by each score. By any other, 50 are."""
    counts = dict.fromkeys(("long-f1", "short-f1", "kaggle-f1", "right-short"), 50)
    counts |= {name.replace("_", "-"): count for name, count in right.items()}
    terms = {name: np.array([(n < count, 1) for n in range(100)]) for name, count in counts.items()}
    return Trial(values, seed), Result(fingerprint="").with_terms(terms)


def ranked(results, *metrics):
    runs = [load_run((), [f"Decider.metric={metric!r}"]) for metric in metrics or ["nq_eval"]]
    return SweepResults(results, runs)


def csv_rows(content):
    return list(csv.DictReader(content.decode().splitlines()))


def test_each_seed_is_shown_and_values_and_text_stay_as_they_are():
    results = [
        result({"A": "b", "RATE": 3e-5}, 0, long_f1=10),
        (Trial({"A": "b", "RATE": 3e-5}, 1), Result(fingerprint="", error="NaN")),
        result({"A": "@B()", "RATE": 0.0001}, 0, long_f1=60),
        result({"A": "@B()", "RATE": 0.0001}, 1, long_f1=62),
        (Trial({"A": "$x^$", "RATE": 1.0}, 0), None),
    ]
    found = ranked(results)
    best, second, third = (line.split() for line in found.table().splitlines()[2:])
    assert best[:4] == ["1", "@B()", "0.0001", "0.555"] and best[7:10] == [
        "0.550",
        "0.560",
        "0.007",
    ]
    assert second[2] == "3e-05" and "failed" in second and "come" in third
    assert "beyond the noise" in found.ranking.conclusion()
    rows = csv_rows(found.as_csv())
    assert [row["A"] for row in rows] == ["'@B()", "b", "$x^$"]
    assert float(rows[1]["minus-best"]) == pytest.approx(-0.255)
    assert (rows[0]["ranked-by"], rows[0]["seed-1"], rows[1]["failed"]) == ("mean-f1", "0.56", "1")
    assert found.png().startswith(b"\x89PNG")  # As a formula, that name would be an error.


@pytest.mark.parametrize(
    ("metric", "more", "best", "title"),
    [
        ("nq_eval", {}, "long_f1", "mean of long and short F1"),
        ("kaggle exact_match", {}, "long_f1", "mean of long and short F1"),
        ("kaggle", {}, "kaggle_f1", "Kaggle F1"),
        ("exact_match", {}, "right_short", "share of right short answers"),
        ("nq_eval", {"exact_match": 50, "token_f1": 50}, "exact_match", "exact match"),
    ],
)
def test_it_ranks_by_the_score_that_suits_the_data(metric, more, best, title):
    names = ("long_f1", "kaggle_f1", "right_short", *more)
    found = ranked([result({"A": n}, 0, **more | {n: 90}) for n in names], *metric.split())
    header, _, first, *_ = found.table().splitlines()
    assert f"{title} (95% interval)" in header and first.split()[1] == best
    assert ("token F1" in header) == bool(more) != ("short F1  " in header)
    assert ("fitted for F1" in found.ranking.conclusion()) == bool(more)


@pytest.mark.parametrize("values", [[{}], [{"RATE": 1e-5, "A": "x"}, {"RATE": 1e-3, "A": "x"}]])
def test_the_picture_has_every_seed_against_each_parameter_that_varies(values, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda self, *_, **__: figures.append(self))
    results = [
        result(own, seed, kaggle_f1=10 * n + seed)
        for n, own in enumerate(values)
        for seed in (0, 1)
    ]
    ranked(results, "kaggle").png()
    (panel,) = figures[0].axes
    dots = np.concatenate([line.get_xydata() for line in panel.lines if line.get_marker() == "."])
    expected = [
        (own.values.get("RATE", 0), found.sampled()["kaggle-f1"][0]) for own, found in results
    ]
    assert sorted(map(tuple, dots)) == expected
    assert panel.get_xscale() == ("log" if values[0] else "linear")


@pytest.fixture
def sweep(tiny, tmp_path, capsys, trials_here):
    def swept(*params, **flags):
        command("sweep", output_dir=tmp_path / "sweep", gin_file=tiny, gin_param=params, **flags)
        return *capsys.readouterr(), csv_rows((tmp_path / "sweep/results.csv").read_bytes())

    return swept


@pytest.mark.long
def test_only_true_notices_are_given_and_each_once(sweep, pages):
    parameters = "{'Training.optimizer': [@AdamW(), @LAMB()], 'KeepRate.rate': [0.1, 0.2]}"
    params = [
        f"Sweep.parameters={parameters}",
        "LAMB.beta_1=0.8",
        "Ranker.num_layers=2",
        "MAX_STEPS=1",
    ]
    _, said, _ = sweep(*params, train=pages["dev"], dev=pages["test"], num_shards=5, shard_index=0)
    before_the_trial = [line for line in said.splitlines() if "no effect" in line][:2]
    assert "no Ranker is in use" in before_the_trial[0]
    assert before_the_trial[1].startswith("Notice: KeepRate.rate has no effect")
    assert "Sweep" not in said


@pytest.mark.parametrize(
    "params",
    [
        ["RATES=[1e-4, 1e-3]", "Sweep.parameters={'LEARNING_RATE': %RATES}"],
        ["slow/LAMB.beta_1=0.95", "Sweep.parameters={'Training.optimizer': [@slow/LAMB()]}"],
        [
            "rate/LogUniform.low=1e-5",
            "TOP=1e-3",
            "rate/LogUniform.high=%TOP",
            "Sweep.parameters={'LEARNING_RATE': @rate/LogUniform()}",
            "Sweep.random_trials=2",
        ],
    ],
)
@pytest.mark.parametrize("first_in_a_file", [False, True])
def test_macros_and_scopes_that_only_the_sweep_uses_get_no_notice(
    tiny, tmp_path, capsys, params, first_in_a_file
):
    (path := tmp_path / "own.gin").write_text("\n".join(params[:first_in_a_file]))
    files, params = [tiny, str(path)], [*params[first_in_a_file:], "Ranker.num_layers=2"]
    runner = Trials(str(tmp_path), files, params, [], {}, "", dev=None, trains_on_own=False)
    runner.check(read_sweep(read_settings(files, params)).trials())
    (notice,) = capsys.readouterr().err.splitlines()
    assert "no Ranker is in use" in notice


def squad_file(path, count):
    colours = ["red", "green", "blue"] * count
    paragraphs = [
        {
            "context": f"{colours[n]} walls stand by mill {n}",
            "qas": [
                {
                    "id": f"{path.stem}{n}",
                    "question": f"What is by mill {n}?",
                    "answers": [{"text": f"{colours[n]} walls", "answer_start": 0}],
                }
            ],
        }
        for n in range(count)
    ]
    path.write_text(json.dumps({"data": [{"title": "Mills", "paragraphs": paragraphs}]}))
    return path


@pytest.mark.long
def test_on_squad_both_commands_rank_by_nq_evaluates_exact_match(sweep, tiny, tmp_path):
    files = {name: squad_file(tmp_path / f"{name}.json", 24) for name in ("train", "dev")}
    out, _, rows = sweep("Sweep.parameters={'MAX_STEPS': [1, 8]}", "EPOCHS=8", **files)
    assert "Ranked by the exact match on dev" in out and float(rows[0]["exact-match"]) > 0
    for row in rows:
        answers = tmp_path / f"sweep/trials/{row['trial']}-seed0/model/dev/predictions.json"
        scores = api.evaluate(files["dev"], answers)
        for ours, theirs in (("exact-match",) * 2, ("token-f1",) * 2, ("low", "exact-match-low")):
            assert float(row[ours]) == pytest.approx(scores[theirs])

    flags = {"recipe": "recipes/second_place.gin", "gin_file": tiny, "test": files["dev"], **files}
    params = [f"MAX_STEPS={rows[0]['MAX_STEPS']}", "EPOCHS=8"]
    command("compare", output_dir=tmp_path / "table", gin_param=params, **flags)
    text = (tmp_path / "table/results.md").read_text()
    assert text.startswith("Recipes ranked by the exact match on test") and "long F1" not in text
    assert "test token F1" in text and f"| {float(rows[0]['exact-match']):.3f} (" in text


def test_a_trial_in_int8_is_another_than_in_float32(tiny, tmp_path):
    def fingerprint(precision):
        params = ["Sweep.parameters={'MAX_STEPS': [8]}", f"Hardware.precision={precision!r}"]
        runner = Trials(str(tmp_path), [tiny], params, [], {}, "", dev=None, trains_on_own=False)
        return runner._fingerprint(read_sweep(read_settings([tiny], params)).trials()[0])

    assert fingerprint("int8") != fingerprint("float32") == fingerprint("bfloat16")


@pytest.mark.long
def test_held_out_own_questions_are_ranked_as_text_and_scores_outlast_the_models(sweep, tmp_path):
    flags = {"train": squad_file(tmp_path / "train.json", 40), "holdout": 0.3}
    params = ["Sweep.parameters={'MAX_STEPS': [8]}", "Sweep.seeds=[0, 1]", "EPOCHS=8"]
    out, _, rows = sweep(*params, **flags)
    assert "Ranked by the exact match" in out and float(rows[0]["exact-match"]) > 0

    runs = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "sweep/hparams"))
    runs.Reload()
    assert sorted(runs.Runs()) == [f"{rows[0]['trial']}-seed{n},MAX_STEPS=8" for n in (0, 1)]
    for name in runs.Runs():
        assert [event.step for event in runs.Tensors(name, "learning_rate")] == [*range(1, 9)]
        assert runs.Tensors(name, "exact-match") and runs.Tensors(
            name, "_hparams_/session_start_info"
        )

    for folder in [*tmp_path.glob("sweep/trials/*/model"), tmp_path / "sweep/records"]:
        shutil.rmtree(folder)
    out, _, again = sweep(*params, **flags)
    assert out.count("is finished already") == 2 and again == rows


def test_an_earlier_result_whose_model_is_gone_has_a_score_and_no_interval():
    scores = dict.fromkeys(("long-f1", "short-f1", "kaggle-f1"), 0.25)
    earlier = Trial({"A": 1}, 0), Result(fingerprint="", scores=scores)
    found = ranked([earlier, result({"A": 2}, 0)])
    assert found.table().splitlines()[3].split()[2:5] == ["0.250", "0.250", "-0.250"]
    assert "no interval" in found.ranking.conclusion()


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
    assert len(list(tmp_path.glob("hparams/*"))) == 2


def test_a_mistyped_parameter_stops_the_sweep_at_once(pages, tmp_path):
    with pytest.raises(NqError, match="unknown macro EPOCS"):
        command(
            "sweep",
            output_dir=tmp_path,
            train=pages["train"],
            holdout=0.1,
            gin_param="Sweep.parameters={'EPOCS': [1]}",
        )


def test_a_part_without_its_brackets_stops_the_sweep_at_once(pages, tmp_path):
    params = "Sweep.parameters={'Training.optimizer': [@LAMB, @AdamW]}"
    with pytest.raises(NqError, match=r"Expected an Optimizer, written as @Name\(\)"):
        command("sweep", output_dir=tmp_path, train=pages["train"], holdout=0.1, gin_param=params)


def test_trials_take_several_gin_files_and_a_bad_one_is_named_first(sweep, pages, tmp_path):
    (tmp_path / "a.gin").write_text("Decider.metric = 'kaggle'")
    (tmp_path / "b.gin").write_text("MAX_STEPS = 1")
    both = [str(tmp_path / name) for name in ("a.gin", "b.gin")]
    params = f"Sweep.parameters={{'gin_file': [{both}, 'typo.gin']}}"
    out, said, rows = sweep(params, train=pages["dev"], dev=pages["test"], num_shards=2)
    assert "will fail: typo.gin: no such gin file" in said.splitlines()[0]
    assert "Ranked by the Kaggle F1" in out and rows[0]["finished"] == "1"
