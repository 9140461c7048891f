"""Parts written back as gin, for saving, comparing and fingerprinting."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from nq.config.parts import Part, Phase, is_user_defined, parts_within

Bindings = dict[str, str]


def bindings(root: Part, phase: Phase = Phase.NONE, only: Collection[str] = ()) -> Bindings:
    """The gin bindings that build `root` again, without those that matter only after `phase`.

    `only` limits them to some of the root's settings.
    """
    settings = {name: value for name, value in root.settings(phase) if not only or name in only}
    variants = collections.defaultdict(set)
    for part in parts_within(tuple(settings.values()), phase):
        variants[type(part)].add(part)
    result: Bindings = {}

    def write(value: Any, place: str) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(write(item, f'{place}_{i}') for i, item in enumerate(value))}]"
        if not isinstance(value, Part):
            return repr(value)
        # A class that occurs twice with different settings needs a scope each time.
        name = (f"{place}/" if len(variants[type(value)]) > 1 else "") + type(value).__name__
        for key, setting in value.settings(phase):
            result[f"{name}.{key}"] = write(setting, f"{place}_{key}")
        return f"@{name}()"

    for name, value in settings.items():
        result[f"{type(root).__name__}.{name}"] = write(value, name)
    return dict(sorted(result.items(), key=lambda item: item[0].rpartition(".")[0]))


def fingerprinted_bindings(root: Part, only: Collection[str]) -> Bindings:
    """All bindings but those of added settings at their defaults, which a release did not have."""
    added = {
        f"{type(part).__name__}.{field.name}"
        for part in parts_within(root)
        for field in dataclasses.fields(part)  # type: ignore[arg-type]
        if field.metadata.get("is_new")
    }
    changed = bindings(root, Phase.PREDICTION, only)
    return {
        key: value
        for key, value in bindings(root, only=only).items()
        if key in changed or key.rpartition("/")[2] not in added
    }


def changed_bindings(before: Part, after: Part) -> Bindings:
    """The bindings that turn one into the other."""
    old = bindings(before)
    return {key: value for key, value in bindings(after).items() if old.get(key) != value}


def changes(before: Part, after: Part, phase: Phase, only: Collection[str] = ()) -> list[str]:
    return differences(bindings(before, phase, only), bindings(after, phase, only))


def gin_text(root: Part, only: Mapping[str, str] | None = None) -> str:
    """A gin file for `root`, or for some of its bindings."""
    modules = {type(part).__module__ for part in parts_within(root) if is_user_defined(part)}
    lines = [f"import {name}" for name in sorted(modules)]
    previous = None
    for key, value in (bindings(root) if only is None else only).items():
        owner = key.rpartition(".")[0]
        if lines and owner != previous:
            lines.append("")
        lines.append(f"{key} = {value}")
        previous = owner
    return "\n".join(lines) + "\n"


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Each changed setting as `Name.setting: old -> new`."""
    changed = [key for key in before if key in after and before[key] != after[key]]
    # A swapped part shows as one changed reference; its own settings would only add noise.
    changed = changed or sorted(before.keys() ^ after.keys())
    return [f"{key}: {before.get(key, 'unset')} -> {after.get(key, 'unset')}" for key in changed]


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
