"""Reads gin files and resolves them, once, into parts.

One rule is added to gin's own: a later file or --gin_param wins. A macro or an unscoped binding
replaces what earlier files bound to the same setting, in any scope. That is how one encoder
file, or `EPOCHS=1`, reaches every stage and member of a recipe.
"""

import dataclasses
import difflib
import importlib
import os
import sys
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import gin
from gin import config_parser

from nq._compat.importer import current_module, released_module
from nq.config.parts import Part, parts_within
from nq.system import console, files
from nq.system.errors import NqError

P = TypeVar("P", bound=Part)

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the gin files inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "gin_files" if (_PACKAGE / "gin_files").is_dir() else _PACKAGE.parent / "gin"
BASE_FILE = str(SHIPPED / "base.gin")
PARAMETERS = "--gin_param"


@dataclasses.dataclass(frozen=True)
class Binding:
    scope: str
    name: str  # `Class.setting`, or a macro's name
    value: Any
    source: str
    where: str

    @property
    def key(self) -> str:
        return f"{self.scope}/{self.name}" if self.scope else self.name

    @property
    def is_macro(self) -> bool:
        return "." not in self.name


@dataclasses.dataclass(frozen=True)
class _Reference:
    text: str  # `%MACRO` or `@scope/Name()`

    def __repr__(self) -> str:
        return self.text


class _KeepReferences(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_name: str, evaluate: bool) -> _Reference:
        scope, slash, selector = scoped_name.rpartition("/")
        module, dot, name = selector.rpartition(".")
        registered = f"{scope}{slash}{released_module(module, name)}{dot}{name}"
        return _Reference(f"@{registered}{'()' if evaluate else ''}")

    def macro(self, name: str) -> _Reference:
        return _Reference(f"%{name}")


def find_file(name: str, beside: str = "") -> str:
    """A gin file by its path, relative to the file that includes it, or by its shipped name."""
    for path in (os.path.join(beside, name), name, str(SHIPPED / name.removeprefix("gin/"))):
        if files.exists(path) and not files.is_folder(path):
            return path
    shipped = [str(path.relative_to(SHIPPED)) for path in SHIPPED.rglob("*.gin")]
    raise NqError(f"{name}: no such gin file{_did_you_mean(name, shipped)}")


def read_file(name: str, allow_imports: bool = True, within: Sequence[str] = ()) -> list[Binding]:
    path = find_file(name, os.path.dirname(within[-1]) if within else "")
    if path in within:
        raise NqError(f"{path}: includes itself")
    try:
        text = files.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise NqError(f"{path}: is not UTF-8 text") from None
    return list(_parse(text, path, allow_imports, [*within, path]))


def read_arguments(gin_files: Sequence[str], gin_params: Sequence[str]) -> list[Binding]:
    from_files = [binding for name in gin_files for binding in read_file(name)]
    return from_files + [b for text in gin_params for b in _parse(text, PARAMETERS, True, [])]


def build(root: type[P], bindings: Sequence[Binding]) -> P:
    """Builds `root` from gin/base.gin and `bindings`, and leaves gin's global state empty."""
    base = read_file(BASE_FILE)
    _check_names(base, bindings)
    gin.clear_config()
    try:
        for binding in _later_wins(base, bindings):
            try:
                gin.parse_config(f"{binding.key} = {binding.value!r}")
            except (ValueError, KeyError, SyntaxError) as error:
                raise NqError(f"{binding.where}: {_with_hint(_first_line(error))}") from None
        try:
            return gin.get_configurable(root)()
        except (NqError, TypeError) as error:
            raise NqError(_first_line(error)) from None
    finally:
        gin.clear_config()


def report_idle_parameters(roots: Sequence[Part], bindings: Sequence[Binding]) -> None:
    """Points out each --gin_param that sets a part which was not built."""
    built = {type(part).__name__ for part in parts_within(tuple(roots))}
    for binding in bindings:
        owner = binding.name.partition(".")[0]
        is_class = not binding.is_macro and owner[0].isupper()
        if binding.source == PARAMETERS and is_class and owner not in built:
            console.notice(f"{binding.where} has no effect: no {owner} is in use")


def _parse(text: str, source: str, allow_imports: bool, within: list[str]) -> Iterator[Binding]:
    def place(line: int | None) -> str:
        return f"{PARAMETERS}={text}" if source == PARAMETERS else f"{source}:{line}"

    try:
        lines = text.replace("\r\n", "\n").strip(" ")
        statements = list(config_parser.ConfigParser(lines, _KeepReferences()))
    except SyntaxError as error:
        cause = error.msg.splitlines()[0]
        if "malformed node" in cause or "parse value" in cause:
            cause = "the value cannot be read; text needs quotes, and a part is written @Name()"
        raise NqError(f"{place(error.lineno)}: {cause}") from None
    except tokenize.TokenError as error:
        raise NqError(f"{place(error.args[1][0])}: {error.args[0]}") from None
    for statement in statements:
        where = place(statement.location.line_num)
        if isinstance(statement, config_parser.IncludeStatement):
            yield from read_file(statement.filename, allow_imports, within)
        elif isinstance(statement, config_parser.ImportStatement):
            _import(statement.module, allow_imports, where)
        elif isinstance(statement, config_parser.BindingStatement):
            owner = statement.selector.rpartition(".")[2]
            name = f"{owner}.{statement.arg_name}" if statement.arg_name else owner
            yield Binding(statement.scope, name, statement.value, source, where)


def _import(module: str, allowed: bool, where: str) -> None:
    if not allowed and current_module(module) not in sys.modules:
        raise NqError(f"{where}: would run the module {module}; if you trust it, --allow_imports")
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise NqError(f"{where}: {error}; is its folder on PYTHONPATH?") from None


def _later_wins(base: Sequence[Binding], bindings: Sequence[Binding]) -> list[Binding]:
    current = {binding.key: binding for binding in base}
    for binding in bindings:
        fed = [wire for wire in base if wire.value == _Reference(f"%{binding.key}")]
        replaced = set() if binding.scope else {binding.name, *(wire.name for wire in fed)}
        current = {
            key: earlier
            for key, earlier in current.items()
            if earlier.name not in replaced or earlier.source == binding.source
        }
        for wire in fed:
            current.setdefault(wire.key, wire)
        current[binding.key] = binding
    return list(current.values())


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, _Reference):
        yield value.text
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def _check_names(base: Sequence[Binding], bindings: Sequence[Binding]) -> None:
    """Gin itself lets a mistyped macro or scope pass in silence."""
    everything = [*base, *bindings]
    references = {text for binding in everything for text in _references(binding.value)}
    used_macros = {text[1:] for text in references if text[0] == "%"}
    defined_macros = {binding.key for binding in everything if binding.is_macro}
    scopes = {text[1:].rpartition("/")[0] for text in references if text[0] == "@"} - {""}
    for binding in bindings:
        if binding.is_macro and binding.key not in used_macros:
            hint = _did_you_mean(binding.name, used_macros)
            raise NqError(f"{binding.where}: unknown macro {binding.key}{hint}")
        if binding.scope and not binding.is_macro and binding.scope not in scopes:
            hint = _did_you_mean(binding.scope, scopes)
            raise NqError(f"{binding.where}: nothing uses the scope {binding.scope}/{hint}")
        for text in _references(binding.value):
            if text[0] == "%" and text[1:] not in defined_macros:
                hint = _did_you_mean(text[1:], defined_macros)
                raise NqError(f"{binding.where}: unknown macro {text[1:]}{hint}")


def _did_you_mean(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _with_hint(message: str) -> str:
    if "No configurable matching" in message:
        return f"{message} A part of your own needs @configurable, and `import MODULE` in gin."
    if "doesn't have a parameter" in message:
        return f"{message} In a part of your own, a setting needs an annotation."
    return message


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0]
