"""A program or a gin file that follows a release's user docs keeps working."""

import importlib
import inspect
import json
import re
from pathlib import Path

import gin
import pytest

from nq.answers.evidence import EvidenceFile
from nq.config import describe, resolve
from nq.config.parts import Part, Phase, configurable, new_setting
from tests.builders import command
from tests.released import interface, own_parts
from tests.released.upgrade_steps import with_upgrade_steps

RELEASES = [json.loads(path.read_text()) for path in Path(__file__).parent.glob("*/interface.json")]
each_release = pytest.mark.parametrize("release", RELEASES)
# In docs/upgrading.md. No doc showed how to write these, and a part that has one is refused.
KNOWN_CHANGES = re.compile(
    r"nq\.answers\.decode\.\w+: rate is gone"
    r"|nq\.modeling\.heads\.[\w.]+: read is gone"
    r"|[\w.]+\.(Decoder|SpanScorer|TypeClassifier): a subclass must define more"
)
REMOVED = {"SecondLook", "second_look.gin"}  # also in docs/upgrading.md


def broken_calls(old, function):
    """Why a call that fitted the old parameters would now fail, or mean something else."""
    old, new = (
        {name: kind for name, kind in parameters.items() if not name.startswith("_")}
        for parameters in (old, interface.parameters(function))
    )
    old_order, new_order = (
        [name for name, (kind, *_) in one.items() if "POSITIONAL" in kind] for one in (old, new)
    )
    if new_order[: len(old_order)] != old_order:
        yield f"the order was {old_order}"
    for name, (_, *default) in old.items():
        if name not in new or (default and new[name][1:] != default):
            yield f"{name} is gone, or has another default"
    for name, (kind, *default) in new.items():
        if name not in old and not default and not kind.startswith("VAR"):
            yield f"{name} is new and required"


def broken_names(owner, names):
    for name, old in names.items():
        if not hasattr(owner, name):
            yield f"{name} is gone"
            continue
        value = getattr(owner, name)
        problems = list(broken_names(value, old.get("members", {})))
        if old.get("parameters") or inspect.isfunction(value):
            problems += broken_calls(old.get("parameters", {}), value)
        fields = getattr(value, "__dataclass_fields__", ())
        problems += [f"{field} is gone" for field in old.get("fields", ()) if field not in fields]
        if "abstract" in old and set(getattr(value, "__abstractmethods__", ())) - {
            *old["abstract"]
        }:
            problems.append("a subclass must define more")
        yield from (f"{name}: {problem}" for problem in problems)


@each_release
def test_modules_names_and_parameters(release):
    problems = [
        f"{module}.{problem}"
        for module, names in release["names"].items()
        for problem in broken_names(importlib.import_module(module), names)
    ]
    assert not [problem for problem in problems if not KNOWN_CHANGES.fullmatch(problem)]


@pytest.mark.parametrize(
    ("changed", "is_broken"),
    [
        (lambda a, b=1, c=2, *, d=3: None, False),
        (lambda a, c=2, b=1: None, True),
        (lambda a, b=2: None, True),
        (lambda a, b: None, True),
        (lambda a, *, b=1: None, True),
        (lambda a, b=1, *, c: None, True),
    ],
)
def test_the_check_tells_a_break_from_an_addition(changed, is_broken):
    assert any(broken_calls(interface.parameters(lambda a, b=1: None), changed)) == is_broken


@each_release
def test_flags(release):
    for module, old in release["flags"].items():
        new = interface.flags_of(module)
        for name, flag in old.items():
            assert new[name]["type"] in (flag["type"], f"multi {flag['type']}")  # It may repeat.
            assert new[name]["default"] == flag["default"]
            assert set(new[name]["choices"]) >= set(flag["choices"])
        required = {name for name, flag in new.items() if flag["required"]}
        assert required <= {name for name, flag in old.items() if flag["required"]}


@each_release
def test_gin_names_macros_and_files(release):
    resolve.read_file("base.gin")  # It imports every part.
    try:
        for name, settings in release["gin_names"].items():
            if name not in REMOVED:
                gin.get_configurable(name)
                gin.parse_config([f"{name}.{setting} = None" for setting in settings])
    finally:
        gin.clear_config()
    assert set(release["gin_macros"]) <= {one.name for one in resolve.read_file("base.gin")}
    assert all(map(resolve.read_file, set(release["gin_files"]) - REMOVED))


@each_release
def test_shipped_recipes_keep_their_fingerprints(release, tmp_path):
    """If a setting that you added fails this, declare it with `new_setting`."""
    changed = {
        name
        for name, before in release["fingerprints"].items()
        for stage, now in interface.fingerprints(*with_upgrade_steps([name], tmp_path)).items()
        if now != before.get(stage)
    }
    assert changed == {"recipes/zero_shot_small.gin"}  # in docs/upgrading.md


def test_a_new_setting_counts_only_away_from_its_default():
    @configurable
    class Grown(Part):
        old: int = 1
        new: int = new_setting(2, Phase.TRAINING)

    assert describe.bindings(Grown(), Phase.PREDICTION) == {"Grown.old": "1"}
    assert describe.bindings(Grown(new=3), Phase.RECORDS) == {"Grown.old": "1"}
    assert describe.changes(Grown(), Grown(new=3), Phase.TRAINING) == ["Grown.new: unset -> 3"]
    assert "Grown.new = 2" in describe.gin_text(Grown())


@pytest.mark.long
def test_an_own_head_segmenter_and_combiner_decide_the_answers(tiny, pages, tmp_path):
    params = [
        f"import {own_parts.__name__}",
        "MAX_STEPS=1",
        "Run.stages=[@a/Train(), @b/Train(), @Combine()]",
        *("a/Train.name='a'", "b/Train.name='b'", "Ensemble.members=['a', 'b']"),
        "Recipe.segmenter=@FirstWindow()",
        "Recipe.head=@LaterIsBetter()",
        "Blend.combiner=@Doubling()",
    ]
    flags = {"gin_file": ["recipes/second_place.gin", tiny], "gin_param": params}
    command("run", output_dir=tmp_path, train=pages["train"], test=pages["test"], **flags)
    for one in EvidenceFile(f"{tmp_path}/evidence.jsonl"):
        indices = [long.candidate.index for long in one.longs]
        assert indices and indices == sorted(indices, reverse=True)
        assert [long.score for long in one.longs] == pytest.approx([2 * i for i in indices])
        assert all(long.candidate.span.start < 48 for long in one.longs)
