"""Gin bindings as data: which of them hold, and the mistakes that gin would let pass."""

import collections
import dataclasses
import difflib
import inspect
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nq.config import parts
from nq.config.parts import Part
from nq.system import files
from nq.system.errors import NqError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the gin files inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "gin_files" if (_PACKAGE / "gin_files").is_dir() else _PACKAGE.parent / "gin"
PARAMETERS = "--gin_param"

_MOST_VALUES = 100_000  # far above any shipped ensemble


@dataclasses.dataclass(frozen=True)
class Binding:
    scope: str
    name: str  # `Class.setting`, or a macro's name
    value: Any
    source: str
    where: str
    is_stored: bool = False  # A model folder lists each class's own settings, so none is inherited.
    is_inherited: bool = False

    @property
    def key(self) -> str:
        return f"{self.scope}/{self.name}" if self.scope else self.name

    @property
    def is_macro(self) -> bool:
        return "." not in self.name

    @property
    def owner(self) -> str:
        return self.name.partition(".")[0]

    @property
    def setting(self) -> str:
        return self.name.partition(".")[2]


@dataclasses.dataclass(frozen=True)
class Reference:
    text: str  # `%MACRO` or `@scope/Name()`

    def __repr__(self) -> str:
        return self.text

    @property
    def is_macro(self) -> bool:
        return self.text[0] == "%"

    @property
    def scope(self) -> str:
        return self.text[1:].rpartition("/")[0]

    @property
    def selector(self) -> str:
        """Its name, with any module before it."""
        return self.text[1:].removesuffix("()").rpartition("/")[2]

    @property
    def name(self) -> str:
        return self.text[1:] if self.is_macro else self.selector.rpartition(".")[2]


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def references(*bindings: Binding) -> Iterator[Reference]:
    values = [binding.value for binding in bindings]
    return (leaf for leaf in leaves(values) if isinstance(leaf, Reference))


def identity(source: str) -> str:
    """The same for every spelling of one file."""
    return source if source == PARAMETERS or files.is_remote(source) else os.path.realpath(source)


def is_shipped(binding: Binding) -> bool:
    return identity(binding.source).startswith(os.path.join(os.path.realpath(SHIPPED), ""))


def effective(base: Sequence[Binding], bindings: Sequence[Binding]) -> list[Binding]:
    """The bindings that are in force, by the two rules that resolve.py states."""
    macros = {binding.key: binding for binding in (*base, *bindings) if binding.is_macro}
    return _later_wins(_with_subclasses(base, macros), _with_subclasses(bindings, macros))


def origin(binding: Binding, macros: dict[str, Binding]) -> Binding:
    """Where its value was set: in a macro, if it is wired to one."""
    is_wire = isinstance(binding.value, Reference) and binding.value.is_macro
    return macros.get(binding.value.name, binding) if is_wire else binding


def _with_subclasses(bindings: Sequence[Binding], macros: dict[str, Binding]) -> list[Binding]:
    """Adds a copy of each binding for the subclasses that it reaches. Gin binds only one class."""
    written = {(binding.source, binding.key) for binding in bindings}

    def reaches(binding: Binding, part: type) -> bool:
        names = [base.__name__ for base in part.__mro__]
        if binding.owner not in names[1:] or binding.setting not in parts.setting_names(part):
            return False
        nearer = part.__mro__[: names.index(binding.owner)]
        keys = (
            dataclasses.replace(binding, name=f"{cls.__name__}.{binding.setting}").key
            for cls in nearer
        )
        if any((binding.source, key) in written for key in keys):
            return False
        has_own_default = any(binding.setting in inspect.get_annotations(cls) for cls in nearer)
        return not (has_own_default and is_shipped(origin(binding, macros)))

    result = []
    for binding in bindings:
        result.append(binding)
        if binding.is_macro or binding.is_stored:
            continue
        for part in parts.registered():
            if reaches(binding, part):
                name = f"{part.__name__}.{binding.setting}"
                result.append(dataclasses.replace(binding, name=name, is_inherited=True))
    return result


def _later_wins(base: Sequence[Binding], bindings: Sequence[Binding]) -> list[Binding]:
    """A wire is a binding of base.gin to a macro. Setting the macro restores its wires."""
    sources = {
        source: identity(source) for source in {binding.source for binding in (*base, *bindings)}
    }
    current = {binding.key: binding for binding in base}
    for binding in bindings:
        fed = [wire for wire in base if wire.value == Reference(f"%{binding.key}")]
        replaced = set() if binding.scope else {binding.name, *(wire.name for wire in fed)}
        current = {
            key: earlier
            for key, earlier in current.items()
            if earlier.name not in replaced or sources[earlier.source] == sources[binding.source]
        }
        for wire in fed:
            current.setdefault(wire.key, wire)
        current[binding.key] = binding
    return list(current.values())


def check_names(base: Sequence[Binding], bindings: Sequence[Binding]) -> None:
    """Refuses a macro or a scope that nothing uses, and a macro that nothing sets."""
    found = set(references(*base, *bindings))
    used_macros = {reference.name for reference in found if reference.is_macro}
    defined_macros = {binding.key for binding in (*base, *bindings) if binding.is_macro}
    scopes = {reference.scope for reference in found if not reference.is_macro} - {""}
    for binding in bindings:
        if binding.is_macro and binding.key not in used_macros:
            hint = did_you_mean(binding.name, used_macros)
            raise NqError.at(binding.where, f"unknown macro {binding.key}{hint}")
        if binding.scope and not binding.is_macro and binding.scope not in scopes:
            hint = did_you_mean(binding.scope, scopes)
            raise NqError.at(binding.where, f"nothing uses the scope {binding.scope}/{hint}")
        for reference in references(binding):
            if reference.is_macro and reference.name not in defined_macros:
                hint = did_you_mean(reference.name, defined_macros)
                raise NqError.at(binding.where, f"unknown macro {reference.name}{hint}")


def check_finite(root: str, bindings: Sequence[Binding]) -> None:
    """Follows references as gin will, to refuse a circle, or values that double at each step."""
    macros = {binding.key: binding for binding in bindings if binding.is_macro}
    owned: dict[tuple[str, str], dict[str, Binding]] = collections.defaultdict(dict)
    for binding in bindings:
        owned[binding.scope, binding.owner][binding.setting] = binding
    sizes: dict[tuple[str, str], int | None] = {}  # None while it is being followed

    def size(reference: Reference, scope: str, where: str) -> int:
        if reference.is_macro:  # Gin evaluates a macro in a scope of its name.
            scope, own = reference.name, [macros[reference.name]]
        elif reference.text.endswith("()"):
            scope = reference.scope or scope
            by_setting = {}
            for depth in range(scope.count("/") + 2):  # An inner scope's binding wins.
                by_setting.update(owned["/".join(scope.split("/")[:depth]), reference.name])
            own = [binding for binding in by_setting.values() if not binding.is_macro]
        else:
            return 1
        key = (scope, reference.text)
        if key not in sizes:
            sizes[key] = None
            sizes[key] = 1 + sum(
                size(leaf, scope, binding.where) if isinstance(leaf, Reference) else 1
                for binding in own
                for leaf in leaves(binding.value)
            )
        if (total := sizes[key]) is None:
            raise NqError.at(where, f"{reference} refers to itself")
        if total > _MOST_VALUES:
            raise NqError.at(where, f"{reference} grows to over {_MOST_VALUES:,} values")
        return total

    size(Reference(f"@{root}()"), "", "the settings")


def unused_bindings(
    built: Sequence[Part],
    bindings: Sequence[Binding],
    in_force: Sequence[Binding],
    unbuilt: Collection[str],
) -> Iterator[str]:
    """A notice for each of the user's own bindings that no built part shows.

    Only those in `in_force` are not replaced by later ones. A file may set the `unbuilt` parts.
    """
    named = {reference.name for reference in references(*in_force)}
    for binding in bindings:
        owner, is_parameter = binding.owner, binding.source == PARAMETERS
        if binding.is_macro and is_parameter and not _feeds_any(binding, built, in_force):
            yield f"{binding.where} has no effect: no part in use takes its value"
        if binding.is_macro or is_shipped(binding) or (owner in unbuilt and not is_parameter):
            continue
        owners = [part for part in built if owner in _class_names(part)]
        if not (owners if owner[0].isupper() else owner in named):
            yield f"{binding.where} has no effect: no {owner} is in use"
        elif owners and (other := _other_value(binding, owners, in_force)):
            yield f"{binding.where} has no effect: {other}"


def _class_names(part: Part) -> list[str]:
    return [base.__name__ for base in type(part).__mro__]


def _feeds_any(macro: Binding, built: Sequence[Part], in_force: Sequence[Binding]) -> bool:
    names = {name for part in built for name in _class_names(part)}
    fed = (binding for binding in in_force if Reference(f"%{macro.key}") in references(binding))
    return any(
        binding.is_macro or binding.owner in names or binding.owner[0].islower() for binding in fed
    )


def _other_value(
    binding: Binding, owners: Sequence[Part], in_force: Sequence[Binding]
) -> str | None:
    """Says so if the part has another value, as when code made it and passed its own."""
    rivals = [
        other
        for other in in_force
        if other.setting == binding.setting and other.where != binding.where
        if any(other.owner in _class_names(part) for part in owners)
    ]
    is_plain = isinstance(binding.value, bool | int | float | str | None)
    is_outdone = any(not is_shipped(other) for other in rivals) or binding not in in_force
    values = [getattr(part, binding.setting, binding.value) for part in owners]
    if not is_plain or is_outdone or binding.value in values:
        return None
    return f"{type(owners[0]).__name__}.{binding.setting} is {values[0]!r}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""
