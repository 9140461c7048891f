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
    macros = {one.key: one for one in (*base, *bindings) if one.is_macro}
    return _later_wins(_with_subclasses(base, macros), _with_subclasses(bindings, macros))


def origin(binding: Binding, macros: dict[str, Binding]) -> Binding:
    """Where its value was set: in a macro, if it is wired to one."""
    is_wire = isinstance(binding.value, Reference) and binding.value.is_macro
    return macros.get(binding.value.name, binding) if is_wire else binding


def _with_subclasses(bindings: Sequence[Binding], macros: dict[str, Binding]) -> list[Binding]:
    """Gin itself binds the one class that is named."""
    written = {(one.source, one.key) for one in bindings}

    def reaches(binding: Binding, part: type) -> bool:
        names = [base.__name__ for base in part.__mro__]
        if binding.owner not in names[1:] or binding.setting not in parts.setting_names(part):
            return False
        nearer = part.__mro__[: names.index(binding.owner)]
        keys = (
            dataclasses.replace(binding, name=f"{one.__name__}.{binding.setting}").key
            for one in nearer
        )
        if any((binding.source, key) in written for key in keys):
            return False
        has_own_default = any(binding.setting in inspect.get_annotations(one) for one in nearer)
        return not (has_own_default and is_shipped(origin(binding, macros)))

    result = []
    for binding in bindings:
        result.append(binding)
        for part in () if binding.is_macro or binding.is_stored else parts.registered():
            if reaches(binding, part):
                name = f"{part.__name__}.{binding.setting}"
                result.append(dataclasses.replace(binding, name=name, is_inherited=True))
    return result


def _later_wins(base: Sequence[Binding], bindings: Sequence[Binding]) -> list[Binding]:
    sources = {source: identity(source) for source in {one.source for one in (*base, *bindings)}}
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
    found = set(references(*base, *bindings))
    used_macros = {one.name for one in found if one.is_macro}
    defined_macros = {binding.key for binding in (*base, *bindings) if binding.is_macro}
    scopes = {one.scope for one in found if not one.is_macro} - {""}
    for binding in bindings:
        if binding.is_macro and binding.key not in used_macros:
            hint = did_you_mean(binding.name, used_macros)
            raise NqError.at(binding.where, f"unknown macro {binding.key}{hint}")
        if binding.scope and not binding.is_macro and binding.scope not in scopes:
            hint = did_you_mean(binding.scope, scopes)
            raise NqError.at(binding.where, f"nothing uses the scope {binding.scope}/{hint}")
        for one in references(binding):
            if one.is_macro and one.name not in defined_macros:
                hint = did_you_mean(one.name, defined_macros)
                raise NqError.at(binding.where, f"unknown macro {one.name}{hint}")


def check_finite(root: str, bindings: Sequence[Binding]) -> None:
    """Follows references as gin will, to refuse a circle, or values that double at each step."""
    macros = {one.key: one for one in bindings if one.is_macro}
    owned: dict[tuple[str, str], dict[str, Binding]] = collections.defaultdict(dict)
    for one in bindings:
        owned[one.scope, one.owner][one.setting] = one
    sizes: dict[tuple[str, str], int | None] = {}  # None while it is being followed

    def size(reference: Reference, scope: str, where: str) -> int:
        if reference.is_macro:  # Gin evaluates a macro in a scope of its name.
            scope, own = reference.name, [macros[reference.name]]
        elif reference.text.endswith("()"):
            scope = reference.scope or scope
            outer = ("/".join(scope.split("/")[:n]) for n in range(scope.count("/") + 2))
            by_setting = {k: v for one in outer for k, v in owned[one, reference.name].items() if k}
            own = list(by_setting.values())
        else:
            return 1
        key = (scope, reference.text)
        if key not in sizes:
            sizes[key] = None
            sizes[key] = 1 + sum(
                size(leaf, scope, one.where) if isinstance(leaf, Reference) else 1
                for one in own
                for leaf in leaves(one.value)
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
    holding: Sequence[Binding],
    unbuilt: Collection[str],
) -> Iterator[str]:
    """A notice for each of the user's own bindings that no built part shows.

    Only those in `holding` are not replaced by later ones. A file may set the `unbuilt` parts.
    """
    named = {one.name for one in references(*holding)}
    for binding in bindings:
        owner, is_parameter = binding.owner, binding.source == PARAMETERS
        if binding.is_macro and is_parameter and not _feeds_any(binding, built, holding):
            yield f"{binding.where} has no effect: no part in use takes its value"
        if binding.is_macro or is_shipped(binding) or (owner in unbuilt and not is_parameter):
            continue
        owners = [one for one in built if owner in _class_names(one)]
        if not (owners if owner[0].isupper() else owner in named):
            yield f"{binding.where} has no effect: no {owner} is in use"
        elif owners and (other := _other_value(binding, owners, holding)):
            yield f"{binding.where} has no effect: {other}"


def _class_names(part: Part) -> list[str]:
    return [base.__name__ for base in type(part).__mro__]


def _feeds_any(macro: Binding, built: Sequence[Part], holding: Sequence[Binding]) -> bool:
    names = {name for part in built for name in _class_names(part)}
    fed = (one for one in holding if Reference(f"%{macro.key}") in references(one))
    return any(one.is_macro or one.owner in names or one.owner[0].islower() for one in fed)


def _other_value(
    binding: Binding, owners: Sequence[Part], holding: Sequence[Binding]
) -> str | None:
    """As when code made the part, and passed its own value."""
    rivals = [
        one
        for one in holding
        if one.setting == binding.setting and one.where != binding.where
        if any(one.owner in _class_names(part) for part in owners)
    ]
    is_plain = isinstance(binding.value, bool | int | float | str | None)
    is_outdone = any(not is_shipped(one) for one in rivals) or binding not in holding
    values = [getattr(one, binding.setting, binding.value) for one in owners]
    if not is_plain or is_outdone or binding.value in values:
        return None
    return f"{type(owners[0]).__name__}.{binding.setting} is {values[0]!r}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""
