import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import ROOT, arguments, own_data


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(origin, tiny, pages, tmp_path):
    """Of the last commit. The dependencies are this environment's."""
    pip, source = [sys.executable, "-m", "pip"], f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", tmp_path / "site", source], check=True
    )
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = "from nq.config.resolve import SHIPPED; print(SHIPPED, end='')"
    shipped = Path(subprocess.check_output([sys.executable, "-c", where], text=True, **options))
    assert shipped == tmp_path / "site/nq/gin_files"
    assert len(list(shipped.rglob("*.gin"))) == len(list((ROOT / "gin").rglob("*.gin")))
    flags = arguments(output_dir="run", gin_file=["recipes/ninth_place.gin", tiny], **pages)
    subprocess.run([sys.executable, "-m", "nq.run", *flags], check=True, **options)
    flags = arguments(gold=pages["test"], evidence="run/evidence.jsonl", output="report.html")
    subprocess.run([sys.executable, "-m", "nq.report", *flags], check=True, **options)
    assert (tmp_path / "run/submission.csv").exists() and (tmp_path / "report.html").exists()

    shutil.copytree(ROOT / "docs/examples", tmp_path, dirs_exist_ok=True)
    program = (ROOT / "docs/python.md").read_text().split("```python\n")[1].split("```")[0]
    own = program.replace('"recipes/own_data.gin"', repr(own_data(tiny)))
    printed = subprocess.check_output([sys.executable, "-c", own], text=True, **options)
    assert re.search(r"\n0\.\d+\nTextAnswer\(id='sails'", printed)
