"""The settings for how a model uses its device. None of them changes a result, beyond rounding."""

import dataclasses
from typing import Literal

from nq.config.parts import Count, Part, configurable


@configurable
class Hardware(Part):
    """A setting that is None takes the device's default."""

    precision: Literal["float32", "bfloat16", "float16"] | None = None
    xla: bool | None = None  # A TPU always compiles.
    steps_per_call: Count | None = None
    predict_batch_size: Count | None = None  # for each device
    packing: bool | None = None  # Short windows share a row of the encoder. It is off by default.

    def over(self, defaults: "Hardware") -> "Hardware":
        chosen = {name: value for name, value in self.settings() if value is not None}
        return dataclasses.replace(defaults, **chosen)
