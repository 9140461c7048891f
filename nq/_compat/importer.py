"""Makes the names in `table` importable, as the very objects that they name today."""

import collections
import importlib
import importlib.machinery
import pkgutil
import sys
import types
from collections.abc import Sequence
from typing import Any

from nq._compat.table import MOVED

_OLD_MODULES = {old for old in MOVED if ":" not in old}
# Modules that still exist, but have lost a name or a submodule
_CHANGED_MODULES = {
    old.partition(":")[0] if ":" in old else old.rpartition(".")[0] for old in MOVED
} - _OLD_MODULES
_patched: dict[tuple[str, str], list[Any]] = collections.defaultdict(list)  # the earlier values


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def current_module(module: str) -> str:
    return MOVED.get(module, module)


def released_module(module: str, name: str) -> str:
    """The module in which `module.name` was released. For a later name, `module` itself."""
    old = {new: old for old, new in MOVED.items()}
    return (old.get(f"{module}:{name}") or old.get(module, module)).partition(":")[0]


def old_submodule(package: str, name: str) -> types.ModuleType:
    if f"{package}.{name}" not in _OLD_MODULES:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")


class _Module(types.ModuleType):
    """Passes an old name on to today's, for reading it and for patching it."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":  # for `import *`
            return [one for one in dir(self) if not one.startswith("_")]
        if target := _target(self.__name__, name):
            return getattr(*target)
        return old_submodule(self.__name__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        owner, new = _target(self.__name__, name) or (self, name)
        if owner is not self and new in vars(owner):
            _patched[self.__name__, name].append(vars(owner)[new])
        vars(owner)[new] = value

    def __delattr__(self, name: str) -> None:
        """Patching tools undo by deleting, if a name was not in the module's own dictionary."""
        owner, new = _target(self.__name__, name) or (self, name)
        if earlier := _patched[self.__name__, name]:
            vars(owner)[new] = earlier.pop()
        else:
            types.ModuleType.__delattr__(owner, new)

    def __dir__(self) -> list[str]:
        rows = (old.partition(":") for old in MOVED)
        old = (name for module, _, name in rows if module == self.__name__ and name.isidentifier())
        return sorted({*vars(importlib.import_module(current_module(self.__name__))), *old})

    def __reduce__(self) -> tuple:
        """A part that a notebook defines goes to the workers with the modules that it uses."""
        return importlib.import_module, (self.__name__,)


def _target(module: str, name: str) -> tuple[types.ModuleType, str] | None:
    """Today's module and name, if they differ from these."""
    new = MOVED.get(f"{module}:{name}")
    is_own = name.startswith("__") or f"{module}.{name}" in _OLD_MODULES
    if not new and module in _OLD_MODULES and not is_own:
        new = f"{MOVED[module]}:{name}"
    if not new:
        return None
    module, _, name = new.partition(":")
    return importlib.import_module(module), name


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name in _OLD_MODULES:
            is_package = any(old.startswith(f"{name}.") for old in _OLD_MODULES)
            return importlib.machinery.ModuleSpec(name, _OldLoader(), is_package=is_package)  # type: ignore[arg-type]
        if name not in _CHANGED_MODULES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _ChangedLoader(name, spec.origin)
        return spec


class _OldLoader:
    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        """Imports all that it held, so that gin knows the same parts as before."""
        for old, new in MOVED.items():
            if old.partition(":")[0] == module.__name__:
                importlib.import_module(new.partition(":")[0])


class _ChangedLoader(importlib.machinery.SourceFileLoader):
    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        super().exec_module(module)
        for old, new in MOVED.items():
            owner, _, member = old.removeprefix(f"{module.__name__}:").partition(".")
            if old.startswith(f"{module.__name__}:") and member:
                setattr(getattr(module, owner), member, pkgutil.resolve_name(new))
