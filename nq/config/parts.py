"""Parts: the frozen, checked dataclasses that gin builds."""

import copyreg
import dataclasses
import enum
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

import gin
import msgspec
import numpy as np
from typing_extensions import dataclass_transform

from nq.system.errors import BadSetting

T = TypeVar("T")

Count = Annotated[int, msgspec.Meta(gt=0)]
Natural = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
BelowOne = Annotated[float, msgspec.Meta(ge=0, lt=1)]

_REGISTERED: dict[tuple[str, str], type] = {}


def _reduce_limits(limits: msgspec.Meta) -> tuple:
    return functools.partial(msgspec.Meta, **dict(limits.__rich_repr__())), ()


# A part from a notebook's cell is pickled for the workers whole, with annotations such as Count.
copyreg.pickle(msgspec.Meta, _reduce_limits)


class Phase(enum.IntEnum):
    """The first result that a setting changes. Earlier results stay valid when it is changed."""

    RECORDS = 0
    TRAINING = 1
    PREDICTION = 2
    NONE = 3


def affects_training(default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"phase": Phase.TRAINING})


def affects_prediction(default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"phase": Phase.PREDICTION})


def affects_no_result(default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"phase": Phase.NONE})


def new_setting(default: Any, phase: Phase = Phase.RECORDS) -> Any:
    """A setting added to a released part. At its default it is left out of every fingerprint."""
    return dataclasses.field(default=default, metadata={"phase": phase, "is_new": True})


class Part:
    """A choice at one seam of the pipeline, with its settings."""

    def __post_init__(self) -> None:
        for name, hint in _type_hints(type(self)).items():  # type: ignore[arg-type]
            try:
                object.__setattr__(self, name, _convert(getattr(self, name), hint))
            except msgspec.ValidationError as error:
                value = getattr(self, name)
                shown = f"@{type(value).__name__}()" if isinstance(value, Part) else repr(value)
                raise BadSetting.of(f"{type(self).__name__}.{name}", shown, str(error)) from None
        self.check()

    def check(self) -> None:
        """Raises NqError if the settings cannot work together."""

    def settings(self, phase: Phase = Phase.NONE) -> Iterator[tuple[str, Any]]:
        """The settings that matter up to `phase`."""
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            is_as_released = field.metadata.get("is_new") and value == field.default
            first = Phase.NONE if is_as_released else field.metadata.get("phase", Phase.RECORDS)
            if first <= phase:
                yield field.name, value


@dataclass_transform(frozen_default=True, kw_only_default=True)
def configurable(cls: type[T]) -> type[T]:
    """Makes a Part a dataclass that gin can build. Calling the class from Python ignores gin."""
    if dataclasses.is_dataclass(cls):
        _annotate_new_defaults(cls)
    cls = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
    with gin.config.interactive_mode():  # A notebook cell may run twice.
        gin.register(cls)
    _REGISTERED[cls.__module__, cls.__name__] = cls
    return cls


def registered() -> list[type]:
    """Every class that `configurable` has made a part."""
    return list(_REGISTERED.values())


def is_user_defined(part: Part) -> bool:
    """Whether its class is defined outside nq."""
    return type(part).__module__.split(".")[0] != "nq"


def setting_names(part: type) -> list[str]:
    return [field.name for field in dataclasses.fields(part)]


def parts_within(value: Any, phase: Phase = Phase.NONE) -> Iterator[Part]:
    if isinstance(value, Part):
        yield value
        value = tuple(setting for _, setting in value.settings(phase))
    if isinstance(value, tuple):
        for item in value:
            yield from parts_within(item, phase)


def with_parts(value: T, change: Callable[[Part], Part]) -> T:
    """A copy with `change(part)` in place of each part within it, innermost first."""
    if isinstance(value, tuple):
        return tuple(with_parts(item, change) for item in value)  # type: ignore[return-value]
    if not isinstance(value, Part):
        return value
    before = dict(value.settings())
    after = {name: with_parts(setting, change) for name, setting in before.items()}
    return change(value if after == before else dataclasses.replace(value, **after))  # type: ignore[return-value, type-var]


def _annotate_new_defaults(cls: type) -> None:
    """Lets a subclass write `units = 5`. Without an annotation, the base's default would hold."""
    unannotated = vars(cls).keys() - inspect.get_annotations(cls).keys()
    for field in dataclasses.fields(cls):
        if field.name in unannotated:
            hint = typing.get_type_hints(cls, include_extras=True)[field.name]
            cls.__annotations__ = inspect.get_annotations(cls) | {field.name: hint}
            default = vars(cls)[field.name]
            phase = {"phase": field.metadata.get("phase", Phase.RECORDS)}
            if not isinstance(default, dataclasses.Field):
                setattr(cls, field.name, dataclasses.field(default=default, metadata=phase))


@functools.cache
def _type_hints(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _is_part(hint: Any) -> bool:
    return typing.get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, Part)


def _convert(value: Any, hint: Any) -> Any:
    """Checks a value against its annotation. Lists become tuples, so parts can be hashed."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType) and arguments[1:] == (type(None),):
        return None if value is None else _convert(value, arguments[0])
    if origin in (typing.Union, types.UnionType) and _is_part(arguments[-1]):  # a name or a part
        try:
            return _convert(value, arguments[-1 if isinstance(value, Part) else 0])
        except msgspec.ValidationError as error:
            other = "" if isinstance(value, Part) else ", or a part written as @Name()"
            raise msgspec.ValidationError(f"{error}{other}") from None
    if origin is tuple and arguments[-1] is ... and isinstance(value, list | tuple):
        return tuple(_convert(item, arguments[0]) for item in value)
    if _is_part(hint):
        if not isinstance(value, hint):
            article = "an" if hint.__name__[0] in "AEIO" else "a"
            raise msgspec.ValidationError(f"Expected {article} {hint.__name__}, written as @Name()")
        return value
    if origin is typing.Literal and value not in arguments:
        raise msgspec.ValidationError(f"Expected one of {', '.join(map(repr, arguments))}")
    value = value.item() if isinstance(value, np.generic) else value
    is_for_int = (arguments[0] if origin is Annotated else hint) is int
    if is_for_int and isinstance(value, float) and value.is_integer():  # such as 5e8
        value = int(value)
    return msgspec.convert(value, hint)
