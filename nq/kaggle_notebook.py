"""Kaggle's inputs, earlier versions and offline wheels. It needs only the standard library."""

import glob
import sys
import tempfile
from pathlib import Path

from nq import notebook
from nq.system.errors import NqError

_INPUTS = "/kaggle/input"
_VERSION = "python-version.txt"  # written last


def find_input(name: str, inputs: str = _INPUTS) -> str:
    """The one attached file or folder whose path ends in `name`, wherever Kaggle mounted it."""
    if found := _only(name, _matches(glob.escape(name), inputs)):
        return found
    raise NqError.at(inputs, f"nothing attached holds {name}", "attach it with Add Input")


def restore_run(output_dir: str, inputs: str = _INPUTS) -> None:
    """Copies an earlier version's run of the same name, if one is attached, so that it goes on."""
    target = Path(output_dir)
    begun = _matches(f"{glob.escape(target.name)}/*/training/settings.json", inputs)
    earlier = _only(f"a run named {target.name}", sorted({str(Path(p).parents[2]) for p in begun}))
    if earlier and not target.exists():
        print(f"Resuming from {earlier}", flush=True)
        partial = target.with_name(f".{target.name}.partial")
        notebook.copy_files(Path(earlier), partial)
        partial.rename(target)


def build_wheels(repository: str, folder: str, python_version: str) -> None:
    """All that `install_wheels` needs offline. Call `notebook.install_for_tpu` first, for uv."""
    environment = notebook.without_kernel_settings()
    for earlier in (Path(folder, _VERSION), *Path(folder).glob("*.whl")):
        earlier.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        sources = notebook.copy_sources(repository, scratch)
        # Some dependencies have no wheel of their own, so that very Python must build them.
        venv = ["venv", "--quiet", "--seed", f"--python={python_version}", f"{scratch}/python"]
        wheel = ["wheel", "--quiet", f"--wheel-dir={folder}", f"{sources}[gpu]"]
        for program in (
            [notebook.commands_python()[0], "-m", "uv", *venv],
            [f"{scratch}/python/bin/python", "-m", "pip", *wheel],
        ):
            notebook.run_program("building the wheels", program, environment)
    Path(folder, _VERSION).write_text(".".join(python_version.split(".")[:2]))
    print(f"The wheels for Python {python_version} are in {folder}")


def install_wheels(wheels: str, folder: str) -> None:
    """Makes a Python environment with no network, in which commands then run."""
    if not Path(wheels, _VERSION).exists():
        raise NqError.at(
            wheels, "is not a complete set of wheels", "run the training notebook again"
        )
    built, own = Path(wheels, _VERSION).read_text(), "{}.{}".format(*sys.version_info)
    if built != own:
        raise NqError.at(
            wheels,
            f"the wheels are for Python {built}, but this is {own}",
            f'run the training notebook again with SUBMISSION_PYTHON = "{own}" and its own'
            " output attached",
        )
    environment = notebook.without_kernel_settings()
    install = ["install", "--quiet", "--no-index", "--no-deps", *Path(wheels).glob("*.whl")]
    for program in (
        ["venv", "--without-pip", folder],  # Some hosts lack ensurepip.
        ["pip", f"--python={folder}", *map(str, install)],
    ):
        notebook.run_program("the installation", [sys.executable, "-m", *program], environment)
    notebook.use_environment(folder)


def _matches(pattern: str, inputs: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(inputs)}/**/{pattern}", recursive=True))


def _only(what: str, paths: list[str]) -> str | None:
    if len(paths) > 1:
        raise NqError(f"{what} is attached more than once; remove all but one: {', '.join(paths)}")
    return paths[0] if paths else None
