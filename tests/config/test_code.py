"""The checksum of a user's part follows its code, and nothing else."""

import os
import subprocess
import sys

import pytest

from tests.builders import ROOT

MODULE = """
import dataclasses, functools, re, types, typing
import numpy as np
from nq.config import code
from nq.config.parts import Part, Phase, configurable

STOP = {"a", "the", "of", "in", "to"}
JOINED, LISTED, BY_WORD = "|".join(STOP), list(STOP), {word: 0.1 for word in STOP}
PATTERN = re.compile("|".join(STOP) + "|x{1}")
ARRAY, STEPS, OPTIONS = np.array([2.0]), range(3), types.SimpleNamespace(rate=4)
ROUND = functools.partial(round, ndigits=5)
ORDER = [10, 20]

@dataclasses.dataclass
class Config:
    size: int = 6

    def twice(self):
        return self.size * 7

CONFIG = Config()

@configurable
class Mine(Part):
    SCALE: typing.ClassVar[float] = 8.5

    def add(self, first, second):
        return max(first, second) if first else second

    def work(self):
        from helper import scale

        return JOINED, LISTED, BY_WORD, PATTERN, ARRAY, STEPS, OPTIONS, ROUND, ORDER, CONFIG

print(*code.checksums(Mine(), Phase.PREDICTION).values())
"""


@pytest.fixture
def checksum(tmp_path):
    def checksum(text, helper="scale = 8", seed=0):
        (tmp_path / "mine.py").write_text(text)
        (tmp_path / "helper.py").write_text(helper)
        env = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, tmp_path / "mine.py"], env=env)

    return checksum


def test_it_is_the_same_in_any_process_and_layout(checksum):
    moved = MODULE.replace("return JOINED,", "# Why.\n        return \\\n JOINED,")
    moved = moved.replace("max(first, second)", "max(\nfirst,\nsecond,\n)")
    assert checksum(MODULE) == checksum(MODULE, seed=1) == checksum(moved, "scale = (8)", seed=2)


def test_each_edit_changes_it(checksum):
    edits = [("x{1}", "x{9}"), ("[2.0]", "[9.0]"), ("(3)", "(9)"), ("=4", "=9"), ("=5", "=9")]
    edits += [("= 6", "= 9"), ("* 7", "* 9"), ('"of"', '"on"'), ("[10, 20]", "[20, 10]")]
    edits += [("= 8.5", "= 9.5")]
    found = [checksum(MODULE.replace(*edit)) for edit in edits]
    assert len({checksum(MODULE), checksum(MODULE, "scale = 9"), *found}) == len(edits) + 2
