"""Reads gin files and resolves them, once, into parts. Two rules are added to gin's own.

A later file or --gin_param wins. A macro or an unscoped binding replaces what earlier files bound
to the same setting, in any scope. That is how one encoder file, or `EPOCHS=1`, reaches every stage
and member of a recipe.

A binding to a class also holds for its subclasses, unless the same file binds a nearer class. A
subclass that declares its own default keeps it against the shipped files.
"""

import dataclasses
import importlib
import itertools
import os
import re
import sys
import tokenize
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import gin
import numpy as np
from gin import config_parser

from nq.config import code, parts
from nq.config.bindings import (
    PARAMETERS,
    SHIPPED,
    Binding,
    Reference,
    check_finite,
    check_names,
    did_you_mean,
    effective,
    identity,
    is_shipped,
    origin,
    references,
    unused_bindings,
)
from nq.config.parts import Part, parts_within
from nq.system import console, files
from nq.system.errors import BadSetting, MissingFile, NqError, Untrusted, located

P = TypeVar("P", bound=Part)

BASE_FILE = str(SHIPPED / "base.gin")
_MOST_FILES = 1000  # read for one file, through all its includes

GinFiles = str | os.PathLike | Iterable[str | os.PathLike]
# Lines of gin, or values by name: {"EPOCHS": 1, "Recipe.head": MyHead}
GinParams = str | Iterable[str] | Mapping[str, Any]

_REFERENCE = re.compile(r"@[\w./]+\(\)|%[\w./]+")


def gin_arguments(
    gin_files: GinFiles, gin_params: GinParams, scope: str = "given"
) -> tuple[list[str], list[str]]:
    """Gin files and bindings as Python gives them, turned into what the flags would hold."""
    paths = [gin_files] if isinstance(gin_files, str | os.PathLike) else gin_files
    if isinstance(gin_params, Mapping):
        scopes = (f"{scope}_{number}" for number in itertools.count(1))
        lines = []
        for key, value in gin_params.items():
            lines += _gin_lines(key, value, scopes)
    else:
        lines = [gin_params] if isinstance(gin_params, str) else list(gin_params)
    for line in lines:
        if not isinstance(line, str):
            raise NqError(f"gin_param holds {line!r}; give lines of gin, or one dict of values")
    return [os.fspath(path) for path in paths], lines


def read_arguments(gin_files: Sequence[str], gin_params: Sequence[str]) -> list[Binding]:
    bindings = []
    for name in gin_files:
        bindings += read_file(name)
    for text in gin_params:
        bindings += _Reader().parse(text, PARAMETERS, ())
    return bindings


def read_file(name: str) -> list[Binding]:
    return list(_Reader().read(find_file(name), ()))


def read_stored(path: str, check_own: Callable[[str], None] | None) -> list[Binding]:
    """A model folder's file. With `check_own`, it may use only parts, and files that pass."""
    if check_own:
        check_own(path)
    reader = _Reader(check_own)
    bindings = list(reader.read(path, ()))
    if check_own or reader.imports_main:
        for binding in bindings:
            for selector in _selectors(binding):
                if reader.imports_main and not _configurable(selector):
                    raise NqError.at(
                        binding.where,
                        f"{selector} was defined in a notebook or a script",
                        "define it again first, or put it in a module and give --gin_param='import"
                        " MODULE'",
                    )
                if check_own and not _is_part(selector):
                    raise Untrusted.at(binding.where, f"{selector} is not one of nq's parts")
    return [dataclasses.replace(binding, is_stored=True) for binding in bindings]


def find_file(name: str, beside: str = "") -> str:
    """A gin file by its path, relative to the file that includes it, or by its shipped name."""
    for path in (os.path.join(beside, name), name, str(SHIPPED / name.removeprefix("gin/"))):
        if files.exists(path) and not files.is_folder(path):
            return path
    shipped = [str(path.relative_to(SHIPPED)) for path in SHIPPED.rglob("*.gin")]
    raise NqError.at(name, f"no such gin file{did_you_mean(name, shipped)}")


def build(root: type[P], bindings: Sequence[Binding]) -> P:
    """Builds `root` from gin/base.gin and `bindings`, and leaves gin's global state empty."""
    base = read_file(BASE_FILE)
    check_names(base, bindings)
    in_force = effective(base, bindings)
    gin.clear_config()
    try:
        for binding in in_force:
            _bind(binding)
        check_finite(root.__name__, in_force)
        try:
            built = gin.get_configurable(root)()
        except BadSetting as error:  # Gin raises a proxy, whose message lists the callers too.
            raise _with_place(error, in_force) from None
        except NqError as error:
            kind = MissingFile if isinstance(error, MissingFile) else NqError
            raise kind(error.problem, error.cure, error.path) from None
        except TypeError as error:
            raise NqError(_first_line(error)) from None
        code.checksums(built, parts.Phase.NONE)  # while a part's caches are still empty
        return built
    except RecursionError:
        raise NqError("the settings refer to each other in a circle, or too deeply") from None
    finally:
        gin.clear_config()


def inherited(bindings: Sequence[Binding]) -> dict[str, str]:
    """The settings that get their value from a binding to a base class, and where that is."""
    in_force = effective(read_file(BASE_FILE), bindings)
    macros = {binding.key: binding for binding in in_force if binding.is_macro}
    origins = {
        binding.name: origin(binding, macros) for binding in in_force if binding.is_inherited
    }
    return {name: binding.where for name, binding in origins.items() if binding.source != BASE_FILE}


def set_by_user(bindings: Sequence[Binding]) -> set[str]:
    """The settings that get their value from the user's own bindings, or from their macros."""
    in_force = effective(read_file(BASE_FILE), bindings)
    macros = {binding.key: binding for binding in in_force if binding.is_macro}
    return {binding.name for binding in in_force if not is_shipped(origin(binding, macros))}


def report_unused_bindings(
    roots: Sequence[Part], bindings: Sequence[Binding], unbuilt: Collection[str]
) -> None:
    """Points out each binding that has no effect, in a --gin_param or a file of the user's.

    A file may also set the `unbuilt` parts, which other commands build from it.
    """
    if all(map(is_shipped, bindings)):
        return
    in_force = effective(read_file(BASE_FILE), bindings)
    built = list(parts_within(tuple(roots)))
    for message in dict.fromkeys(unused_bindings(built, bindings, in_force, unbuilt)):
        console.notice(message)


@dataclasses.dataclass
class _Reader:
    """Parses gin files, with their includes and imports."""

    check_own: Callable[[str], None] | None = None  # given for a folder that is not trusted
    files_read: int = 0
    imports_main: bool = False

    def read(self, path: str, within: Sequence[str]) -> Iterator[Binding]:
        if identity(path) in map(identity, within):
            raise NqError.at(path, "includes itself")
        self.files_read += 1
        if self.files_read > _MOST_FILES or len(within) > _MOST_FILES // 10:
            raise NqError.at(within[0], "its includes are too many, or nested too deeply")
        return self.parse(files.read_text(path), path, [*within, path])

    def parse(self, text: str, source: str, within: Sequence[str]) -> Iterator[Binding]:
        def place(line: int | None) -> str:
            return f"{PARAMETERS}={text}" if source == PARAMETERS else f"{source}:{line or 1}"

        try:
            lines = text.replace("\r\n", "\n").strip(" ")
            lines.encode()  # An argument in another encoding fails here.
            statements = list(config_parser.ConfigParser(lines, _KeepReferences()))
        except SyntaxError as error:
            cause = error.msg.splitlines()[0]
            if "malformed node" in cause or "parse value" in cause:
                cause = "the value cannot be read; text needs quotes, and a part is written @Name()"
            raise NqError.at(place(error.lineno), cause) from None
        except tokenize.TokenError as error:
            raise NqError.at(place(error.args[1][0]), error.args[0]) from None
        except UnicodeEncodeError:
            raise NqError.at(place(None), "is not UTF-8 text") from None
        except (RecursionError, TypeError, ValueError) as error:
            raise NqError.at(place(None), f"cannot be read as gin: {error}") from None
        for statement in statements:
            where = place(statement.location.line_num)
            if isinstance(statement, config_parser.IncludeStatement):
                yield from self.read(self._included(statement.filename, where, within), within)
            elif isinstance(statement, config_parser.ImportStatement):
                self._import(statement.module, where)
            elif isinstance(statement, config_parser.BindingStatement):
                owner = statement.selector.rpartition(".")[2]
                name = f"{owner}.{statement.arg_name}" if statement.arg_name else owner
                yield Binding(statement.scope, name, statement.value, source, where)

    def _included(self, name: str, where: str, within: Sequence[str]) -> str:
        beside = os.path.dirname(within[-1]) if within else ""
        with located(where):
            if not self.check_own:
                return find_file(name, beside)
            path = name if files.is_remote(name) else os.path.join(beside, name)
            self.check_own(path)
            if not files.exists(path):
                raise Untrusted(f"{name} is not in the model folder")
            return path

    def _import(self, module: str, where: str) -> None:
        self.imports_main |= module == "__main__"
        if self.check_own and module not in sys.modules:
            raise Untrusted.at(where, f"would run the module {module}")
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise NqError.at(where, error, "is its folder on PYTHONPATH?") from None


class _KeepReferences(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_name: str, evaluate: bool) -> Reference:
        return Reference(f"@{scoped_name}{'()' if evaluate else ''}")

    def macro(self, name: str) -> Reference:
        return Reference(f"%{name}")


def _selectors(binding: Binding) -> Iterator[str]:
    """The classes and functions that a binding names."""
    for reference in references(binding):
        if not reference.is_macro:
            yield reference.selector
    if not binding.is_macro:
        yield binding.owner


def _configurable(selector: str) -> Callable | None:
    try:
        return gin.get_configurable(selector)
    except (KeyError, ValueError):
        return None


def _is_part(selector: str) -> bool:
    found = _configurable(selector)
    return isinstance(found, type) and issubclass(found, Part)


def _bind(binding: Binding) -> None:
    keys = [binding.key]
    if binding.is_inherited:  # by module too, since the user may have two classes of that name
        modules = (
            part.__module__
            for part in parts.registered()
            if part.__name__ == binding.owner and binding.setting in parts.setting_names(part)
        )
        keys = [
            dataclasses.replace(binding, name=f"{module}.{binding.name}").key for module in modules
        ]
    try:
        for key in keys:
            gin.parse_config(f"{key} = {binding.value!r}")
    except SyntaxError:  # It was parsed once already, so its repr is at fault: 1e400 is `inf`.
        raise NqError.at(binding.where, "the value is not a finite real number") from None
    except (ValueError, KeyError) as error:
        raise NqError.at(binding.where, _with_hint(_first_line(error))) from None


def _with_place(error: BadSetting, in_force: Sequence[Binding]) -> BadSetting:
    """Says where a refused value was set, which may be in a macro of another name."""
    macros = {binding.key: binding for binding in in_force if binding.is_macro}
    origins = [origin(binding, macros) for binding in in_force if binding.name == error.setting]
    same = [binding for binding in origins if repr(binding.value) == error.value] or origins
    where = same[0].where if len(set(map(id, same))) == 1 else None
    placed = BadSetting(error.problem, error.cure, where)
    placed.setting, placed.value = error.setting, error.value
    return placed


def _with_hint(message: str) -> str:
    if "No configurable matching" in message:
        return f"{message} A part of your own needs @configurable, and `import MODULE` in gin."
    if "doesn't have a parameter" in message:
        return f"{message} In a part of your own, a setting needs an annotation."
    return message


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0]


def _gin_lines(key: str, value: Any, scopes: Iterator[str], is_setting: bool = False) -> list[str]:
    """A class is built by gin. An instance gets a scope of its own, and so stays as it is."""
    lines = []

    def written(item: Any) -> str:
        if isinstance(item, list | tuple):
            return f"[{', '.join(map(written, item))}]"
        if isinstance(item, type) and issubclass(item, Part):
            return f"@{_gin_name(item)}()"
        if isinstance(item, Part):
            scoped = f"{next(scopes)}/{_gin_name(type(item))}"
            for name, setting in item.settings():
                lines.extend(_gin_lines(f"{scoped}.{name}", setting, scopes, is_setting=True))
            return f"@{scoped}()"
        if isinstance(item, os.PathLike):
            return repr(os.fspath(item))
        item = item.item() if isinstance(item, np.generic) else item
        if isinstance(item, str) and _REFERENCE.fullmatch(item) and not is_setting:
            return item
        if not isinstance(item, bool | int | float | str | None):
            raise NqError(
                f"gin_param: {key} is {item!r}, but must be a number, text, a part or a list of"
                " them"
            )
        return repr(item)

    text = written(value)
    return [f"{key}={text}", *lines]


def _gin_name(part: type) -> str:
    if "__dataclass_fields__" not in vars(part):
        raise NqError(f"gin_param: the class {part.__name__} needs @configurable")
    return part.__name__
