"""The bindings that docs/upgrading.md gives for keeping a stored run of a changed recipe."""

import re
from pathlib import Path

from tests.builders import ROOT


def _blocks(heading):
    section = (ROOT / "docs/upgrading.md").read_text().split(f"#### {heading}")[1].split("\n#")[0]
    return re.findall(r"```gin\n(.*?)```", section, re.DOTALL)


_SECOND, _JOINT, _SEVENTH, _ENSEMBLES = _blocks("Recipes that follow")
_BEST_V2, _OWN_DATA, _ZERO_SHOT = _blocks("Our own recipes")
(INSTEAD_OF_SECOND_LOOK,) = _blocks("A run with a second look")


def keeping(gin_file):
    """The text to give straight after that recipe."""
    name = Path(gin_file).stem
    if name.startswith("seventh_place"):
        return _JOINT + _SEVENTH + _ENSEMBLES * gin_file.startswith("ensembles/")
    own = {"best_v2": _BEST_V2, "own_data": _OWN_DATA, "zero_shot_v2": _ZERO_SHOT}
    return (own | {"second_place_published": _SECOND, "baseline": _JOINT}).get(name, "")


def with_upgrade_steps(gin_files, folder="."):
    """A recipe and a user's own files, with those bindings between."""
    path = Path(folder, "keep.gin").absolute()
    path.write_text(keeping(gin_files[0]))
    return [gin_files[0], str(path), *gin_files[1:]]
