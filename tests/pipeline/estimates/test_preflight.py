import os
import re
import subprocess
import sys

import pytest

from nq.devices import offline_compiler
from nq.devices.connection import TPU_DEFAULTS
from nq.devices.tpu_compiler import Cost, TpuType, compiler_python, read_report
from nq.pipeline.estimates import host_costs, preflight, programs
from nq.pipeline.run import load_run
from nq.system.disk import DiskNeed
from nq.system.errors import DoesNotFit, NqError
from nq.training.batch_plan import BatchPlan
from tests.builders import ENSEMBLES, NO_TRAINING, RECIPES, ROOT, finish, recipe_of, start

V5E = TpuType.parse("v5e-8")


def test_tpu_types():
    assert [TpuType.parse(name).devices for name in ("v5e-1", "v5litepod-8", "v3-8", "v4-8")] == [
        1,
        8,
        8,
        4,
    ]
    with pytest.raises(NqError, match="such as v5e-8"):
        TpuType.parse("v9")


def test_the_real_step_becomes_a_static_bfloat16_program(tiny):
    program = programs.training_program(recipe_of(tiny), None, TPU_DEFAULTS, BatchPlan(48, 8, 2))
    assert "tensor<2x3x48xi32>" in program and "bf16" in program and "stablehlo.while" in program
    assert not re.search(r"tensor<[^>]*\?", program)
    assert "PHILOX" in program and "PHILOX" not in offline_compiler.for_tpu(program)


def test_boolean_constants_are_unpacked():
    unpacked = offline_compiler.for_tpu('dense<"0x0501"> : tensor<3x3xi1>')
    assert unpacked == 'dense<"0x010001000000000001"> : tensor<3x3xi1>'


def test_cycles_in_the_loop_are_counted_apart():
    hlo = """%body.1 (p: f32[]) -> f32[] {
  %a = f32[] fusion(), backend_config={"estimated_cycles":"30"}
}
ENTRY %main () -> f32[] {
  %w = f32[] while(), condition=%cond.1, body=%body.1
  %b = f32[] fusion(), backend_config={"estimated_cycles":"12"}
}"""
    assert offline_compiler.count_cycles(hlo) == (12, 30)
    assert Cost(0, True, 12, 30).seconds(V5E, 4) == 132 / 1.5e9


def test_the_compilers_errors_are_told_apart():
    full = "RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used 20.50G of 15.75G hbm."
    assert read_report({"error": full}, V5E) == Cost(int(20.5 * 2**30), fits=False)
    full = "RESOURCE_EXHAUSTED: Out of memory on HBM, for HLO temporaries (84.00G) of (15.75G)."
    assert read_report({"error": full}, V5E) == Cost(84 * 2**30, fits=False)
    with pytest.raises(NqError, match="does not compile for v5e-8: UNIMPLEMENTED: dynamic"):
        read_report({"error": "UNIMPLEMENTED: dynamic\nshape"}, V5E)


@pytest.fixture
def compiler(monkeypatch):
    """A stand-in compiler: four windows fit, and each takes 10 ms."""
    monkeypatch.setattr(preflight, "_costs", {})
    monkeypatch.setattr(
        preflight.workers, "call_in_subprocess", lambda write, *given: write(*given)
    )
    monkeypatch.setattr(
        programs, "training_program", lambda recipe, teacher, hardware, plan: plan.micro_batch
    )
    monkeypatch.setattr(programs, "prediction_program", lambda recipe, hardware: 0)
    monkeypatch.setattr(
        preflight, "compile_for", lambda tpu, rows: Cost(rows << 32, rows <= 4, rows * 15_000_000)
    )


def test_the_time_for_all_of_nq_counts_the_hosts_part(compiler, monkeypatch, capsys):
    monkeypatch.setattr(host_costs, "records", lambda *_: (600, DiskNeed("", 1e9, 2e9)))
    monkeypatch.setattr(host_costs, "prediction", lambda *_: 0.5)
    run = load_run([], ["BATCH_SIZE=32", "EPOCHS=3"])
    seconds = run.estimate(preflight.Preflight(V5E, windows_an_epoch=3200))
    assert seconds == pytest.approx(300 * 0.04 + 600 + 3 * 7830 * 0.5)
    # The records, and seven times BERT-large's 1.34 GB
    assert "10.3 GB at most, and 2.3 GB at the end" in capsys.readouterr().out


def test_it_says_whether_the_chips_or_the_host_set_the_pace(capsys):
    def paces(files=(), params=(), **options):
        run = load_run(["recipes/first_place.gin", *files], params)
        run.estimate(preflight.Preflight(V5E, by_arithmetic=True, **options), "uniform")
        out = capsys.readouterr().out
        patterns = ("mining all .*; the (chips|host) set", "in the host, the (chips|host) set")
        return [re.search(pattern, out)[1] for pattern in patterns]

    assert paces() == ["chips", "chips"]
    assert paces(host_cores=1) == ["host", "host"]
    small = paces(["encoders/bert_tiny.gin"], ["uniform/Recipe.encoder=%ENCODER"], host_cores=99)
    assert small[0] == "host"  # The main process is the limit.


def test_a_job_that_does_not_fit_gets_a_cure_that_was_compiled(compiler):
    run = load_run([], ["BATCH_SIZE=2048", "ACCUMULATION_STEPS=1"])
    with pytest.raises(DoesNotFit, match="fits with ACCUMULATION_STEPS=64") as raised:
        run.estimate(preflight.Preflight(V5E))
    assert raised.value.exit_code == 3


@pytest.mark.long
@pytest.mark.parametrize("was_there", [False, True])
def test_a_failed_installation_removes_only_a_folder_that_it_made(tmp_path, was_there):
    folder = tmp_path if was_there else tmp_path / "new"
    offline = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "PATH": os.environ["PATH"]}
    done = subprocess.run(
        [ROOT / "tools/install_preflight.sh"],
        env=offline | {"PYTHON": sys.executable, "NQ_PREFLIGHT_ENV": str(folder)},
        capture_output=True,
    )
    assert done.returncode and folder.exists() == was_there


def test_without_the_compiler_it_estimates_by_arithmetic(monkeypatch, tmp_path):
    monkeypatch.setenv("NQ_PREFLIGHT_ENV", str(tmp_path))
    out, _ = finish(start("preflight"))
    assert re.match(r"Estimating by arithmetic: .* run tools/install_preflight.sh", out)
    assert "8.0 of 16 GiB: fits" in out and "Disk" in out
    too_large = ["BATCH_SIZE=2048", "ACCUMULATION_STEPS=1"]
    _, error = finish(start("preflight", gin_param=too_large), code=3)
    assert "it fits with ACCUMULATION_STEPS=" in error


@pytest.mark.long
@pytest.mark.parametrize("name", sorted({*RECIPES, *ENSEMBLES} - {*NO_TRAINING}))
def test_each_recipe_fits_a_v5e_and_gets_a_time_and_a_disk(name, capsys):
    assert load_run([name]).estimate(preflight.Preflight(V5E, None, by_arithmetic=True)) > 0
    assert re.search(r"about [\d.]+ \w+,.*: [\d.]+ GB at most", capsys.readouterr().out, re.S)


@pytest.mark.slow
@pytest.mark.parametrize("tpu_type", ["v2-8", "v3-8", "v4-8", "v5e-8", "v5p-8", "v6e-8"])
def test_the_real_compiler_takes_each_generation(tiny, tpu_type):
    try:
        compiler_python()
    except NqError as error:
        pytest.skip(str(error))
    out, _ = finish(start("preflight", tpu_type=tpu_type, gin_file=tiny))
    print(out)
    assert "Asking the TPU compiler" in out and out.count(": fits") == 2


@pytest.mark.parametrize(
    ("files", "is_marked"),
    [([], False), (["encoders/deberta_v3_base.gin"], True), (["recipes/whole_page.gin"], True)],
)
def test_a_figure_far_from_any_compiled_one_is_marked(files, is_marked, capsys):
    load_run(files).estimate(preflight.Preflight(V5E, None, by_arithmetic=True))
    assert ("are an extrapolation" in capsys.readouterr().out) == is_marked


def test_buckets_save_time_and_checkpointing_saves_memory():
    def seconds(*params):
        run = load_run(["recipes/whole_page.gin"], params)
        return run.estimate(preflight.Preflight(V5E, None, by_arithmetic=True))

    assert seconds() < 0.9 * seconds("Hardware.length_buckets=1")
    large = ["recipes/whole_page.gin", "encoders/modernbert_large.gin"]
    with pytest.raises(DoesNotFit, match=r"try Hardware\.gradient_checkpointing=True"):
        run = load_run(large, ["Hardware.gradient_checkpointing=False"])
        run.estimate(preflight.Preflight(V5E, None, by_arithmetic=True))
    load_run(large).estimate(preflight.Preflight(V5E, None, by_arithmetic=True))
