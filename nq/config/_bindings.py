"""Gin bindings as data, and the two rules that decide which of them hold."""

import dataclasses
import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nq.config import parts
from nq.system import files

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the gin files inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "gin_files" if (_PACKAGE / "gin_files").is_dir() else _PACKAGE.parent / "gin"
PARAMETERS = "--gin_param"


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
