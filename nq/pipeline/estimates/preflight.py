"""Checks that each stage of a run fits on a TPU, and estimates its time and its disk."""

import dataclasses
from collections.abc import Hashable, Mapping

import numpy as np

from nq.config.parts import is_user_defined
from nq.devices.connection import TPU_DEFAULTS
from nq.devices.tpu import GIB
from nq.devices.tpu_compiler import Cost, TpuType, compile_for
from nq.pipeline.estimates import arithmetic, host_costs
from nq.recipes.recipe import Recipe
from nq.system import console, disk, workers
from nq.system.disk import DiskNeed
from nq.system.errors import DoesNotFit
from nq.training.batch_plan import PACKED_FILL, WINDOWS_PER_PACKED_ROW, BatchPlan, plan_batches

NQ_TRAIN_PAGES, NQ_DEV_PAGES = 307_373, 7_830
WINDOWS_PER_EPOCH = 495_000  # the 2nd place's count, on all of NQ
_GAPS = 1.1  # Packed rows are not quite full.
LEFT_OUT = (
    "These are estimates, not measurements. They leave out the sum of gradients between chips,\n"
    "start-up and compiling, checkpoints, and the test pages."
)
_EXTRAPOLATED = (
    "this stage's memory and time are an extrapolation, from BERT's layers at 512 pieces\n"
    "    with AdamW and without gradient checkpointing"
)
_costs: dict[Hashable, Cost] = {}  # Stages often share a program, and each takes minutes.


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The cost of a stage, or of a part of one, on all of NQ. Estimates add up with +."""

    seconds: float | None = None  # None if it is not known
    idle_seconds: float = 0.0  # those of them in which the TPU waits for the host
    disk: tuple[DiskNeed, ...] = ()  # in the order of the work

    def __add__(self, other: "Estimate") -> "Estimate":
        known = [part.seconds for part in (self, other) if part.seconds is not None]
        idle = self.idle_seconds + other.idle_seconds
        return Estimate(sum(known) if known else None, idle, self.disk + other.disk)


class Preflight:
    """Each stage builds its estimate from these methods, which also print their figures.

    With `windows_an_epoch=None`, each recipe's own windows are counted.
    """

    def __init__(
        self,
        tpu: TpuType,
        windows_an_epoch: int | None = WINDOWS_PER_EPOCH,
        by_arithmetic: bool = False,
        host_cores: int | None = None,
    ) -> None:
        self._tpu, self._windows_per_epoch = tpu, windows_an_epoch
        self._by_arithmetic, self._cores = by_arithmetic, host_cores or host_costs.CORES
        self._records_counted: set[Hashable] = set()

    def total(self, estimates: Mapping[str, Estimate]) -> float:
        """Prints the sum of a run's stages, and returns its seconds."""
        self._records_counted.clear()
        total = sum(estimates.values(), Estimate())
        seconds, kept = total.seconds or 0.0, sum(need.kept for need in total.disk)
        console.say(
            f"\nAll of NQ on a {self._tpu.name}: about {_duration(seconds)}, of which the TPU waits"
            f" {_duration(total.idle_seconds)} for the host.\nWith {self._cores} core(s) in the"
            f" host, {_pace(seconds - total.idle_seconds, total.idle_seconds)} for most of the"
            " time.\nDisk, beside the inputs and the"
            f" pretrained weights: {disk.readable(disk.peak(total.disk)[0])} at most, and"
            f" {disk.readable(kept)} at the end.\n{LEFT_OUT}"
        )
        if untimed := [name for name, stage in estimates.items() if stage.seconds is None]:
            console.say(f"These stages give no time, and are left out too: {', '.join(untimed)}")
        return seconds

    def windows_per_epoch(self, recipe: Recipe) -> int:
        own = self._windows_per_epoch or host_costs.count_windows(recipe).trained * NQ_TRAIN_PAGES
        return max(1, round(own))

    def records(self, recipe: Recipe, mined: str | None, windows: int, epochs: int) -> Estimate:
        """Nothing, if an earlier stage has made the same. `mined` names a Mine stage."""
        if (key := host_costs.records_key(recipe, mined)) in self._records_counted:
            return Estimate()
        self._records_counted.add(key)
        seconds, need = host_costs.records(recipe, NQ_TRAIN_PAGES, windows, epochs, self._cores)
        console.say(f"  records: {disk.readable(need.kept)}, {_duration(seconds)}; {_pace(0, 1)}")
        return Estimate(seconds, seconds, (need,))

    def training(
        self, stage: str, recipe: Recipe, teacher: Recipe | None, windows: int
    ) -> tuple[Estimate, int]:
        """The estimate and the number of steps. `windows` is the number in an epoch."""
        training = recipe.training
        plan = self.plan(recipe, teacher)
        cost = self.training_cost(recipe, teacher, plan)
        console.say(f"  training, {plan}")
        console.say(f"    memory {self._memory(cost)}")
        state = arithmetic.optimizer_state(recipe) / GIB
        console.say(f"    {type(training.optimizer).__name__}'s state is {state:.1f} GiB of that")
        if self._by_arithmetic and arithmetic.is_extrapolated(recipe):
            console.say(f"    {_EXTRAPOLATED}")
        if self._by_arithmetic and is_user_defined(recipe.head):
            console.say(f"    the layers of {type(recipe.head).__name__} are not counted")
        if not cost.fits:
            advice = self._how_to_fit(recipe, teacher, plan)
            raise DoesNotFit(f"the stage {stage} does not fit a {self._tpu.name}; {advice}")
        seconds = cost.seconds(self._tpu, plan.usual_passes)
        length: float = recipe.max_length
        if plan.lengths:
            lengths, at_once = (
                host_costs.count_windows(recipe).lengths,
                plan.replicas * plan.micro_batch,
            )
            seconds *= arithmetic.share_in_buckets(recipe, lengths, plan.batch_size, at_once)
            length = np.take(plan.lengths, np.searchsorted(plan.lengths, lengths)).mean()
        if training.positions:
            per_window = length * recipe.position_cost
            taken = training.positions / per_window / (PACKED_FILL if plan.packing else 1)
        else:
            taken = windows * training.epochs
        steps = training.steps_for(round(taken))
        if seconds:
            console.say(
                f"    step {seconds * 1000:,.0f} ms, {plan.batch_size / seconds:,.0f} windows/s;"
                f" {steps:,} steps at {windows:,} windows an epoch: {_duration(steps * seconds)}"
            )
        else:
            console.say("    the compiler gives no time estimate for this generation")
        return Estimate(steps * seconds), steps

    def check_prediction(self, recipe: Recipe) -> None:
        hardware = recipe.hardware.over(TPU_DEFAULTS)
        rows, cost = hardware.predict_batch_size or 1, self.prediction_cost(recipe)
        console.say(f"  prediction, {rows} rows a device\n    memory {self._memory(cost)}")
        if not cost.fits:
            raise DoesNotFit(
                f"prediction does not fit a {self._tpu.name}; lower Hardware.predict_batch_size"
            )

    def prediction(
        self, recipe: Recipe, pages: int, purpose: str, is_mining: bool = False
    ) -> Estimate:
        """For a number of NQ's pages. `purpose` labels the printed line."""
        hardware = recipe.hardware.over(TPU_DEFAULTS)
        rows, cost = hardware.predict_batch_size or 1, self.prediction_cost(recipe)
        counts = host_costs.count_windows(recipe)
        rows_per_page = counts.predicted
        if hardware.packing:
            filled = _GAPS * counts.predicted_pieces / recipe.prediction_length
            rows_per_page = min(rows_per_page, max(filled, rows_per_page / WINDOWS_PER_PACKED_ROW))
        on_tpu = rows_per_page * cost.seconds(self._tpu) / (rows * self._tpu.devices)
        if len(hardware.lengths(recipe.max_length)) > 1:
            on_tpu *= arithmetic.share_in_buckets(recipe, counts.predicted_lengths)
        on_host = host_costs.prediction(recipe, is_mining, self._cores)
        per_page = max(on_tpu, on_host)  # The two work side by side.
        console.say(
            f"    a page of {counts.predicted:.0f} windows: {on_tpu * 1000:,.1f} ms on the TPU,"
            f" {on_host * 1000:,.1f} ms on the host\n"
            f"    {purpose}: {_duration(pages * per_page)}; {_pace(on_tpu, on_host)}"
        )
        return Estimate(pages * per_page, pages * (per_page - on_tpu))

    def plan(self, recipe: Recipe, teacher: Recipe | None = None) -> BatchPlan:
        device = (self._tpu.devices, self._tpu.generation.memory)
        teachers = teacher.encoders if teacher else ()
        hardware = recipe.hardware.over(TPU_DEFAULTS)
        sizes = (recipe.training, recipe.encoders, recipe.max_length)
        return plan_batches(*sizes, *device, teachers, hardware)

    def _how_to_fit(self, recipe: Recipe, teacher: Recipe | None, failed: BatchPlan) -> str:
        """A setting with which the stage fits, found by trying it."""
        training = dataclasses.replace(recipe.training, accumulation_steps=None)
        plan = self.plan(dataclasses.replace(recipe, training=training), teacher)
        while True:
            if plan.micro_batch < failed.micro_batch:
                console.say(f"  trying {plan}")
                if self.training_cost(recipe, teacher, plan).fits:
                    return f"it fits with ACCUMULATION_STEPS={plan.accumulation_steps}"
            if plan.micro_batch == 1:
                cures = "lower MAX_LENGTH, or take a larger chip"
                if not recipe.hardware.gradient_checkpointing:
                    cures = f"try Hardware.gradient_checkpointing=True, {cures}"
                return f"not even one window at a time does; {cures}"
            plan = dataclasses.replace(plan, accumulation_steps=2 * plan.accumulation_steps)

    def training_cost(self, recipe: Recipe, teacher: Recipe | None, plan: BatchPlan) -> Cost:
        hardware, training = recipe.hardware.over(TPU_DEFAULTS), recipe.training
        if self._by_arithmetic:
            return arithmetic.training_cost(recipe, teacher, hardware, plan, self._tpu)
        update = (
            training.objective,
            training.optimizer,
            training.trainable,
            bool(training.weight_decay),
            bool(training.clip_norm),
            bool(hardware.gradient_checkpointing),
        )
        plan = dataclasses.replace(plan, lengths=())  # The longest bucket decides the memory.
        shape = (plan.windows_per_pass, plan.packed_rows, plan.passes > 1, hardware.precision)
        key = ("training", _graph(recipe), teacher and _graph(teacher), update, shape)
        return self._compile(key, "training_program", recipe, teacher, hardware, plan)

    def prediction_cost(self, recipe: Recipe) -> Cost:
        hardware = recipe.hardware.over(TPU_DEFAULTS)
        if self._by_arithmetic:
            return arithmetic.prediction_cost(recipe, hardware, self._tpu)
        shape = (hardware.precision, hardware.predict_batch_size, bool(hardware.packing))
        key = ("prediction", _graph(recipe), *shape)
        return self._compile(key, "prediction_program", recipe, hardware)

    def _compile(self, key: Hashable, program: str, *arguments: object) -> Cost:
        key = (self._tpu.family, key)
        if key not in _costs:
            # In a subprocess, so that the model's memory is free again for the compiler.
            _costs[key] = compile_for(
                self._tpu, workers.call_in_subprocess(_write, program, *arguments)
            )
        return _costs[key]

    def _memory(self, cost: Cost) -> str:
        used = "more than all" if cost.memory is None else f"{cost.memory / GIB:.1f}"
        verdict = "fits" if cost.fits else "DOES NOT FIT"
        nearness = abs((cost.memory or 0) / self._tpu.generation.memory - 1)
        if self._by_arithmetic and nearness <= arithmetic.MARGIN:
            verdict = "too close to call"
        return f"{used} of {self._tpu.generation.memory // GIB} GiB: {verdict}"


def _write(program: str, *arguments: object) -> str:
    from nq.pipeline.estimates import programs  # Only the worker needs TensorFlow.

    return getattr(programs, program)(*arguments)


def _graph(recipe: Recipe) -> Hashable:
    """What shapes a model's program. Its weights' values, and a few more embeddings, do not."""
    encoders = tuple(
        (
            *encoder.architecture().values(),
            encoder.dropout,
            encoder.attention_dropout,
            encoder.shares_dropout,
        )
        for encoder in recipe.encoders
    )
    lengths = recipe.max_length, recipe.prediction_length
    return encoders, recipe.partner and recipe.partner.join, recipe.head, lengths


def _pace(on_chips: float, on_host: float) -> str:
    return "the host sets the pace" if on_host > on_chips else "the chips set the pace"


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{seconds / 60:.1f} min"
