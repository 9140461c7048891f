"""What a sweep tries."""

import abc
import dataclasses
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

from nq.config import describe, resolve
from nq.config.bindings import Binding, Reference, references
from nq.config.parts import Count, Natural, Part, Positive, configurable, registered
from nq.system.errors import NqError

GIN_FILE = "gin_file"  # the parameter whose values are gin files, such as encoders


class Distribution(Part, abc.ABC):
    @abc.abstractmethod
    def draw(self, rng: random.Random) -> float: ...


@configurable
class Uniform(Distribution):
    low: float
    high: float

    def draw(self, rng: random.Random) -> float:
        return float(f"{rng.uniform(self.low, self.high):.3g}")


@configurable
class LogUniform(Distribution):
    low: Positive
    high: Positive

    def draw(self, rng: random.Random) -> float:
        return float(f"{math.exp(rng.uniform(math.log(self.low), math.log(self.high))):.3g}")


@dataclasses.dataclass(frozen=True)
class Trial:
    values: dict[str, Any]
    seed: int

    @property
    def setting(self) -> str:
        """Comes from the values, so that a sweep can be widened and run again."""
        return describe.fingerprint(self.values)[:8]

    @property
    def name(self) -> str:
        return f"{self.setting}-seed{self.seed}"

    @property
    def gin_files(self) -> list[str]:
        named = self.values.get(GIN_FILE, [])
        return list(map(str, named if isinstance(named, list | tuple) else [named]))

    @property
    def gin_params(self) -> list[str]:
        settings = {name: value for name, value in self.values.items() if name != GIN_FILE}
        return [
            f"{name} = {_gin(value)}" for name, value in {**settings, "SEED": self.seed}.items()
        ]


@configurable
class Sweep(Part):
    # For each macro, setting or "gin_file": a list of values, or a Distribution.
    # A part is written @KeepRate(), with or without quotes.
    parameters: dict[str, Any]
    random_trials: Count | None = None  # None tries the whole grid.
    seeds: tuple[Natural, ...] = (0,)  # Each setting is trained once with each.
    search_seed: Natural = 0

    def check(self) -> None:
        if not self.seeds or "SEED" in self.parameters:
            raise NqError("Sweep.seeds must list the seeds, and Sweep.parameters must not")
        for name, values in self.parameters.items():
            if isinstance(values, Distribution) and not self.random_trials:
                raise NqError(f"Sweep.parameters draws {name} at random; set Sweep.random_trials")
            if not (isinstance(values, Distribution | list | tuple) and values):
                raise NqError(f"Sweep.parameters needs a list of values for {name}")

    def trials(self) -> list[Trial]:
        trials = (
            Trial(dict(zip(self.parameters, row, strict=True)), seed)
            for row in self._rows()
            for seed in self.seeds
        )
        return list({trial.name: trial for trial in trials}.values())

    def _rows(self) -> Iterator[Sequence[Any]]:
        """A value for each parameter: the whole grid, or random draws."""
        columns = self.parameters.values()
        if not self.random_trials:
            yield from itertools.product(*columns)
            return
        rng = random.Random(self.search_seed)
        for _ in range(self.random_trials):
            yield [
                column.draw(rng) if isinstance(column, Distribution) else rng.choice(column)
                for column in columns
            ]


def read_sweep(bindings: Sequence[Binding]) -> Sweep:
    """Parts among its values stay references, so that each trial builds its own."""
    written = [binding.value for binding in bindings if binding.name == "Sweep.parameters"]
    if not written:
        raise NqError("give a sweep, such as --gin_file=sweeps/empty_share.gin")
    macros = {Reference(f"%{binding.key}"): binding.value for binding in bindings}

    def as_written(built: Any, value: Any) -> Any:
        while isinstance(value, Reference) and value in macros:
            value = macros[value]
        if isinstance(value, dict):
            return {name: as_written(built[name], own) for name, own in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(as_written, built, value))
        is_part = isinstance(built, Part) and not isinstance(built, Distribution)
        return repr(value) if is_part or callable(built) else built

    sweep = resolve.build(Sweep, bindings)
    return dataclasses.replace(sweep, parameters=as_written(sweep.parameters, written[-1]))


def own_names() -> set[str]:
    """The parts that only nq.sweep builds."""
    return {part.__name__ for part in registered() if issubclass(part, Sweep | Distribution)}


def own_bindings(bindings: Sequence[Binding]) -> list[Binding]:
    """Those of its own parts, and the macros that they use."""
    names = own_names()
    own = [binding for binding in bindings if binding.owner in names]
    used = {reference.name for reference in references(*own) if reference.is_macro}
    return own + [binding for binding in bindings if binding.is_macro and binding.key in used]


def _gin(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_gin, value))}]"
    return value if isinstance(value, str) and value[:1] in ("@", "%") else repr(value)
