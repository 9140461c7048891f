"""Checksums of the code of a user's own parts, so that an edit counts as a change.

They are of the bytecode that is running, since a notebook's cell has no file, and a file may have
been edited since it was imported. Comments, docstrings and layout do not count.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
import platform
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

from nq.config.parts import Phase, _is_users, parts_within

# The first result that each of a head's methods changes. Any other counts for all of them.
_PHASES = {
    **dict.fromkeys(("make_layers", "call", "loss"), Phase.TRAINING),
    **dict.fromkeys(("read", "read_long"), Phase.PREDICTION),
}
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LAYOUT = ("NOP", "EXTENDED_ARG", "PUSH_NULL")  # These vary with lines, and from cell to file.
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
# A list or a dict may be a cache, so it counts as it was first seen. Holding it keeps its id.
_first_seen: dict[int, tuple[object, str]] = {}


def checksums(root: Any, phase: Phase) -> dict[str, str]:
    """For each of the user's classes that matters up to `phase`. Pythons compile differently."""
    classes = {type(part) for part in parts_within(root, phase) if _is_users(part)}
    return {
        f"the code of {cls.__name__} (Python {platform.python_version()})": hashlib.sha256(
            _Describer(cls, phase).describe(cls).encode()
        ).hexdigest()[:16]
        for cls in sorted(classes, key=lambda cls: (cls.__name__, cls.__module__))
    }


@dataclasses.dataclass
class _Describer:
    """Writes a class as text, with the user's functions, classes and constants that it names."""

    part: type
    phase: Phase
    seen: set[int] = dataclasses.field(default_factory=set)

    def describe(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple):
            return f"({', '.join(map(self.describe, value))})"
        if isinstance(value, list | dict | set | frozenset):
            return self._collection(value)
        if isinstance(value, types.CodeType):
            return self.describe(tuple(_instructions(value)))
        if isinstance(value, property | functools.cached_property | functools.partial):
            return self.describe(value.fget if isinstance(value, property) else value.func)
        if inspect.isclass(value) or inspect.isfunction(value := _unwrapped(value)):
            if id(value) in self.seen or not self._is_own(value.__module__):
                return value.__name__
            self.seen.add(id(value))
            return self._class(value) if inspect.isclass(value) else self._function(value)
        return type(value).__name__

    def _collection(self, value: Any) -> str:
        if isinstance(value, frozenset):
            return repr(sorted(map(self.describe, value)))
        if id(value) not in _first_seen:
            _first_seen[id(value)] = (value, "")  # It may hold itself.
            items = map(self.describe, value.items() if isinstance(value, dict) else value)
            _first_seen[id(value)] = (value, repr((sorted if type(value) is set else list)(items)))
        return _first_seen[id(value)][1]

    def _class(self, cls: type) -> str:
        fields = getattr(cls, "__dataclass_fields__", ())  # They are settings.
        is_part = issubclass(self.part, cls)
        members = [
            (name, self.describe(member))
            for name, member in sorted(vars(cls).items())
            if name not in fields and not (is_part and _PHASES.get(name, 0) > self.phase)
            if not name.startswith("__") or _is_written_by_hand(member)
        ]
        return repr((self.describe(cls.__bases__), members))

    def _function(self, function: types.FunctionType) -> str:
        code = function.__code__
        steps = list(_all_instructions(code))
        assigned = {one.argval for one in steps if one.opname == "STORE_GLOBAL"}
        attributes = sorted({one.argval for one in steps if one.opcode in dis.hasname})
        named = [function.__defaults__, tuple((function.__kwdefaults__ or {}).items())]
        for name in sorted({one.argval for one in steps if one.opname == "LOAD_GLOBAL"} - assigned):
            value = function.__globals__.get(name)
            if inspect.ismodule(value) and self._is_own(value.__name__):
                value = tuple(vars(value).get(one) for one in attributes)
            named.append(value)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and cell != types.CellType():
                named.append(cell.cell_contents)
        return self.describe((code, *named))

    def _is_own(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in ("nq", self.part.__module__.partition(".")[0]):
            return package != "nq"
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        return package == "__main__" or bool(file and not file.startswith(_LIBRARIES))


def _unwrapped(value: Any) -> Any:
    """Without staticmethod, functools.cache, tf.function and the like."""
    return inspect.unwrap(value) if callable(value) or isinstance(value, classmethod) else value


def _is_written_by_hand(member: Any) -> bool:
    """As `__call__` may be, but not the methods that a dataclass generates."""
    member = _unwrapped(member)
    if not inspect.isfunction(member) or member.__name__ in ("__annotate__", "__replace__"):
        return False
    return member.__code__.co_filename != "<string>"


def _instructions(code: types.CodeType) -> Iterator[tuple]:
    kept = [one for one in dis.get_instructions(code) if one.opname not in _LAYOUT]
    for one in kept:
        is_jump = one.opcode in (*dis.hasjrel, *dis.hasjabs)
        value = sum(other.offset < one.argval for other in kept) if is_jump else one.argval
        yield one.opname.replace("LOAD_METHOD", "LOAD_ATTR"), value


def _all_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _all_instructions(inner)
