"""Checksums of the code of a user's own parts, so that an edit counts as a change.

They are of the bytecode that is running, since a notebook's cell has no file, and a file may have
been edited since it was imported. Comments, docstrings and layout do not count.
"""

import ast
import bisect
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib.util
import inspect
import platform
import re
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from nq.config.parts import Phase, is_user_defined, parts_within, setting_names

# The first result that each of a head's methods changes. Any other counts for all of them.
_PHASES = {
    **dict.fromkeys(("make_layers", "call", "loss"), Phase.TRAINING),
    **dict.fromkeys(("read_long", "score_longs", "score_spans", "score_types"), Phase.PREDICTION),
    **dict.fromkeys(("OUTPUTS", "NEEDS_SPANS", "outputs_read"), Phase.PREDICTION),
    # A base class sets these in each subclass.
    **dict.fromkeys(("CALLS_READ_LONG", "SCORES_BY_SUMS", "COMBINES_BY_SUMS"), Phase.NONE),
}
_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_LAYOUT = ("NOP", "EXTENDED_ARG", "PUSH_NULL")  # These vary with lines, and from cell to file.
_FUSED = re.compile("([A-Z]+_FAST)_([A-Z]+_FAST)")  # Python 3.13 joins two on one line.
_PLAIN = (bool, int, float, complex, str, bytes, range, PurePath, type(None))
# A mutable value may be a cache, so it counts as first seen. Holding it keeps its id from reuse.
_first_seen: dict[int, tuple[object, str]] = {}


def checksums(root: Any, phase: Phase) -> dict[str, str]:
    """For each of the user's classes that matters up to `phase`. Bytecode varies with Python."""
    classes = {type(part) for part in parts_within(root, phase) if is_user_defined(part)}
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
        if isinstance(value, frozenset):
            return repr(sorted(map(self.describe, value)))
        if isinstance(value, types.CodeType):
            return self.describe(tuple(_instructions(value)))
        if isinstance(value, property | functools.cached_property):
            return self.describe(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, tuple(value.keywords.items())))
        if inspect.isclass(value) or inspect.isfunction(value := _unwrapped(value)):
            if id(value) in self.seen or not self._is_own(value.__module__):
                return value.__name__
            self.seen.add(id(value))
            return self._class(value) if inspect.isclass(value) else self._function(value)
        if id(value) not in _first_seen:
            _first_seen[id(value)] = (value, "")  # It may hold itself.
            _first_seen[id(value)] = (value, _Describer(self.part, self.phase)._contents(value))
        return self.describe(type(value)) + _first_seen[id(value)][1]

    def _constant(self, value: Any) -> str:
        """Words that came out of a set have another order in each process."""
        if isinstance(value, str):
            return repr(sorted(re.findall(r"\w+|\W", value)))
        if isinstance(value, tuple) and all(isinstance(item, str) for item in value):
            return repr(sorted(value))
        return self.describe(value)

    def _contents(self, value: Any) -> str:
        if isinstance(value, list):
            return self._constant(tuple(value))
        if isinstance(value, dict | set):
            return repr(
                sorted(map(self.describe, value.items() if isinstance(value, dict) else value))
            )
        if isinstance(value, re.Pattern):
            return f"{self._constant(value.pattern)} {value.flags}"
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            return f"{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        if isinstance(value, types.SimpleNamespace) or self._is_own(type(value).__module__):
            return self._contents(getattr(value, "__dict__", {}))
        return ""

    def _class(self, cls: type) -> str:
        is_part = issubclass(self.part, cls)
        # A part's fields are settings, which fingerprints cover. Its ClassVars are code.
        fields = setting_names(cls) if is_part and dataclasses.is_dataclass(cls) else []
        members = [
            (name, self._constant(member))
            for name, member in sorted(vars(cls).items())
            if name not in fields and not (is_part and self._first_phase(name) > self.phase)
            if not name.startswith("__") or _is_written_by_hand(member)
            if not (inspect.isfunction(member) and hasattr(member, "derived_from"))
        ]
        return repr((self.describe(cls.__bases__), members))

    def _first_phase(self, member: str) -> Phase:
        """A helper of the user's that only shares a name with a head's method counts for all."""
        shipped = (base for base in self.part.__mro__ if base.__module__.startswith("nq."))
        if member in _PHASES and any(member in vars(base) for base in shipped):
            return _PHASES[member]
        return Phase.RECORDS

    def _function(self, function: types.FunctionType) -> str:
        code = function.__code__
        steps = list(_all_instructions(code))
        assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
        attributes = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        named = [function.__defaults__, tuple((function.__kwdefaults__ or {}).items())]
        loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        for name in sorted(loaded - assigned):
            value = function.__globals__.get(name)
            if inspect.ismodule(value) and self._is_own(value.__name__):
                value = tuple(vars(value).get(attribute) for attribute in attributes)
            named.append(value)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and cell != types.CellType():
                named.append(cell.cell_contents)
        imported = sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"})
        return repr([*map(self._constant, (code, *named)), *map(_own_source, imported)])

    def _is_own(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in ("nq", self.part.__module__.partition(".")[0]):
            return package != "nq"
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        return package == "__main__" or bool(file and not file.startswith(_LIBRARIES))


def _own_source(module: str) -> str:
    """Of a user's module that a function imports, and that may not be imported yet."""
    package = module.partition(".")[0]
    spec = importlib.util.find_spec(package) if package not in ("", "nq", "__main__") else None
    origin = spec.origin if spec else None
    if not origin or not origin.endswith(".py") or origin.startswith(_LIBRARIES):
        return module
    found = importlib.util.find_spec(module)
    with contextlib.suppress(OSError, SyntaxError):  # The import itself will say what is wrong.
        if found and found.origin:
            return ast.unparse(ast.parse(Path(found.origin).read_bytes()))
    return ""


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
    """A jump's target is counted in instructions, and not in bytes."""
    steps: list[tuple[dis.Instruction, str, Any]] = []
    for step in dis.get_instructions(code):
        if fused := _FUSED.fullmatch(step.opname):
            steps += [(step, *pair) for pair in zip(fused.groups(), step.argval, strict=True)]
        elif step.opname not in _LAYOUT:
            steps.append((step, step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), step.argval))
    offsets = [step.offset for step, *_ in steps]
    for step, name, value in steps:
        is_jump = step.opcode in (*dis.hasjrel, *dis.hasjabs)
        yield name, bisect.bisect_left(offsets, value) if is_jump else value


def _all_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _all_instructions(inner)
