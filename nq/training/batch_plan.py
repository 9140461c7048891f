"""How a global batch is shared among devices and accumulation steps."""

import dataclasses
import math
from collections.abc import Sequence

from nq.devices.hardware import Hardware
from nq.modeling.encoders import Encoder
from nq.training.settings import Training

_CPU_POSITIONS = 2048  # Larger passes only fall out of the cache.
_CPU_ACTIVATIONS = 1.4e9  # bytes; with this, BERT-large trains on a machine of 12 GB
_BUCKETED_POSITIONS = 8192  # A pass is as long as its longest window, so it should hold few.
# No GPU has been measured, and its update runs outside XLA, with more copies of the gradients.
_GPU_CAUTION = 2
PACKED_FILL = 0.35  # about how full the training windows of NQ's candidates are
WINDOWS_PER_PACKED_ROW = 12  # at most, on average over a pass


@dataclasses.dataclass(frozen=True)
class BatchPlan:
    batch_size: int
    replicas: int
    accumulation_steps: int
    packing: bool = False
    lengths: tuple[int, ...] = ()  # the buckets, if any; a pass takes the shortest that it can

    @property
    def micro_batch(self) -> int:
        """The windows in one pass on one device."""
        return math.ceil(self.batch_size / (self.replicas * self.accumulation_steps))

    @property
    def slots(self) -> int:
        """The batch size after padding. Padding is masked, so it changes no result."""
        return self.replicas * self.passes * self.micro_batch

    @property
    def packed_rows(self) -> int | None:
        """The encoder's rows in one pass: enough for a usual batch, if memory allows."""
        usual = math.ceil(PACKED_FILL * self.batch_size / self.replicas)
        return min(usual, self.micro_batch) if self.packing else None

    @property
    def windows_per_pass(self) -> int:
        if not self.packed_rows:
            return self.micro_batch
        return min(self.batch_size, self.packed_rows * WINDOWS_PER_PACKED_ROW // 2)

    @property
    def passes(self) -> int:
        """The most that a step takes on one device. A packed step skips those that are empty."""
        return math.ceil(self.batch_size / (self.replicas * (self.packed_rows or self.micro_batch)))

    @property
    def usual_passes(self) -> int:
        if not self.packed_rows:
            return self.passes
        return math.ceil(PACKED_FILL * self.batch_size / (self.replicas * self.packed_rows))

    def __str__(self) -> str:
        if self.packing:
            return (
                f"batch {self.batch_size} on {self.replicas} device(s),"
                f" packed into passes of {self.packed_rows} row(s)"
            )
        lengths = f", in lengths of {', '.join(map(str, self.lengths))}" if self.lengths else ""
        return (
            f"batch {self.batch_size} = {self.replicas} device(s) x {self.accumulation_steps}"
            f" accumulation step(s) x {self.micro_batch} windows{lengths}"
        )


def plan_batches(
    training: Training,
    encoders: Sequence[Encoder],
    length: int,
    replicas: int,
    memory: int | None,
    teacher: Sequence[Encoder],
    hardware: Hardware,
    is_gpu: bool = False,
) -> BatchPlan:
    """`memory` is an accelerator's, in bytes; None stands for a CPU."""
    lengths = hardware.lengths(length)
    has_buckets = len(lengths) > 1
    steps = training.accumulation_steps
    if not steps:
        if memory is None:
            per_window = _activation_bytes(encoders, length, hardware)
            most = min(_CPU_POSITIONS // length, int(_CPU_ACTIVATIONS // per_window))
        else:
            most = _windows_that_fit(training, encoders, length, memory, teacher, hardware)
            if is_gpu:
                most //= _GPU_CAUTION
        share = math.ceil(training.batch_size / replicas)
        fewest = math.ceil(share / max(1, most))
        # A few more steps are worth it if they need no padding.
        steps = next((steps for steps in range(fewest, 2 * fewest) if share % steps == 0), fewest)
        most_bucketed = max(1, _BUCKETED_POSITIONS // length)
        if has_buckets and math.ceil(share / steps) > most_bucketed:
            steps = math.ceil(share / most_bucketed)
    plan = BatchPlan(training.batch_size, replicas, steps, bool(hardware.packing))
    return dataclasses.replace(plan, lengths=lengths) if has_buckets else plan


def _windows_that_fit(
    training: Training,
    encoders: Sequence[Encoder],
    length: int,
    memory: int,
    teacher: Sequence[Encoder],
    hardware: Hardware,
) -> int:
    """A rule of thumb, set by the TPU compiler's figures. nq.preflight checks the result."""
    # Float32 weights, half-size ones, a pass's gradients and their sum, and the optimizer's state.
    bytes_per_parameter = 14 + 4 * training.state_per_weight if training.trainable == "all" else 6
    fixed = bytes_per_parameter * sum(encoder.num_parameters for encoder in encoders)
    fixed += 6 * sum(encoder.num_parameters for encoder in teacher)
    return int((0.85 * memory - fixed) // _activation_bytes(encoders, length, hardware))


def _activation_bytes(encoders: Sequence[Encoder], length: int, hardware: Hardware) -> float:
    """What one window's gradient keeps."""
    is_checkpointed = bool(hardware.gradient_checkpointing)
    values = sum(encoder.kept_activations(length, is_checkpointed) for encoder in encoders)
    return values * (4 if hardware.precision == "float32" else 2)
