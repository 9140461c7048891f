"""The settings for how a model uses its device. Only int8 changes a result beyond rounding."""

import dataclasses
from typing import Literal

from nq.config.parts import Count, Part, Phase, configurable, new_setting

_SHORTEST = 16  # as for MAX_LENGTH
# Loss scaling protects only the gradients. ModernBERT-base's activations come near the limit.
FLOAT16_ADVICE = (
    "float16 overflows above 65,504, so run the same command with"
    " --gin_param=\"Hardware.precision='float32'\""
)


@configurable
class Hardware(Part):
    """A setting that is None takes the device's default."""

    # int8 is for prediction on a CPU. With it, all other work takes the device's default.
    precision: Literal["float32", "bfloat16", "float16", "int8"] | None = None
    xla: bool | None = None  # A TPU always compiles.
    steps_per_call: Count | None = None
    predict_batch_size: Count | None = None  # for each device
    packing: bool | None = None  # Short windows share a row of the encoder. It is off by default.
    # Unless they are packed, windows are padded to the shortest of this many lengths that holds
    # them: MAX_LENGTH, half of it, a quarter and so on.
    length_buckets: Count | None = new_setting(None, Phase.NONE)
    # Training keeps only each block's input, and computes the rest again for the gradient.
    gradient_checkpointing: bool | None = new_setting(None, Phase.NONE)

    @property
    def in_int8(self) -> bool:
        return self.precision == "int8"

    def lengths(self, max_length: int) -> tuple[int, ...]:
        """The lengths that a row of the encoder can have, from the shortest."""
        count = 1 if self.packing else min(self.length_buckets or 1, max_length.bit_length())
        halved = (-(-max_length // 2**times) for times in reversed(range(1, count)))
        return (*(length for length in halved if length >= _SHORTEST), max_length)

    def over(self, defaults: "Hardware") -> "Hardware":
        chosen = {name: value for name, value in self.settings() if value not in (None, "int8")}
        return dataclasses.replace(defaults, **chosen)
