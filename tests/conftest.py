import contextlib
import gc
import os
from pathlib import Path

import pytest

from nq import run
from nq.data.readers import synthetic
from nq.devices import connection
from nq.experiments import subprocess_run
from nq.system import runtime
from tests import builders, shortcuts, tiny_checkpoints

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# nq uses only tf_keras. This keeps TensorFlow from importing Keras 3 too: 2 s in each process.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
if "PYTEST_XDIST_WORKER" in os.environ:  # Each has a core, and more threads would only spin.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
runtime.prepare_tensorflow()
connection.prefer_onednn()  # before any test imports TensorFlow, to round as the commands do
shortcuts.install()


# Each takes about half a minute or more. If one came last, the other cores would wait for it.
SLOWEST = (
    *("test_lasting.py", "test_starting.py", "test_notebooks.py", "test_strategies.py"),
    *("test_resume.py", "test_tutorial.py", "test_lengths_and_checkpointing.py", "test_drive.py"),
)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """A test is quick unless it, or its file, is marked `long` or `slow`."""
    for item in items:
        if not (item.get_closest_marker("long") or item.get_closest_marker("slow")):
            item.add_marker("quick")
    items.sort(key=lambda item: item.path.name not in SLOWEST)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Also holds for the test's fixtures. Slow tests try installations, and take no shortcut."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("slow"):
            patch.setenv("PYTHONPATH", builders.PYTHONPATH)
            if item.get_closest_marker("eager"):
                patch.setenv(shortcuts.EAGER, "1")
        return (yield)


@pytest.fixture(autouse=True)
def small_heap():
    """Each stage of a run collects garbage, and need not search what earlier tests have left."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def indexes(tmp_path_factory):
    """No test leaves an index in the user's cache."""
    os.environ["NQ_INDEX_DIR"] = str(tmp_path_factory.mktemp("indexes"))


@pytest.fixture
def one_process(monkeypatch):
    for name, value in builders.ONE_PROCESS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def trials_here(monkeypatch):
    """Each run of a sweep or a comparison is in this process. tests/experiments has real ones."""

    def run_logged(program, environment, log_path):
        Path(log_path).parent.mkdir(parents=True, exist_ok=True)
        with open(log_path, "w") as log, contextlib.redirect_stdout(log):
            run.main(program[program.index("nq.run") + 1 :])
        return 0, Path(log_path).read_text()

    monkeypatch.setattr(subprocess_run, "_run_logged", run_logged)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NQ_REAL_DATA"):
        pytest.skip("NQ_REAL_DATA is not set")
    return Path(os.environ["NQ_REAL_DATA"])


@pytest.fixture(scope="session")
def tpu_python():
    if not os.environ.get("NQ_TPU_PYTHON"):
        pytest.skip("NQ_TPU_PYTHON is not set")
    return os.environ["NQ_TPU_PYTHON"]


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """A tiny generated checkpoint of each family."""
    root = tmp_path_factory.mktemp("checkpoints")
    write, families = tiny_checkpoints.write_checkpoint, tiny_checkpoints.EVERY_FAMILY
    return {name: write(root / name, name) for name in families}


@pytest.fixture(scope="session")
def tiny(checkpoints):
    """A gin file that makes any recipe tiny."""
    return str(checkpoints["bert"] / "tiny.gin")


@pytest.fixture(scope="session")
def pages(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    counts = {"train": 60, "dev": 20, "test": 11}
    return {
        name: builders.write_pages(root / f"{name}.jsonl", synthetic.generate(count, seed))
        for seed, (name, count) in enumerate(counts.items())
    }


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, tiny, pages):
    """The folder of one whole nq.run of the default recipe. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(shortcuts.EAGER, raising=False)  # whichever test is first to ask
        builders.command("run", output_dir=folder, gin_file=tiny, **pages)
    return folder


@pytest.fixture(scope="session")
def records(finished_run):
    return next((finished_run / "records").iterdir())
