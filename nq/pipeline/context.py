"""What a stage is given to work with."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from nq.data.readers.reading import Source
from nq.devices.connection import Device
from nq.inference.model_folder import ModelFolder, open_model_folder
from nq.pipeline.dev import Dev
from nq.system import overwriting
from nq.system.errors import NqError

if TYPE_CHECKING:
    from nq.pipeline.run import Run
    from nq.pipeline.stages.base import Stage

SOURCES = ("train", "dev", "test", "squad")


@dataclasses.dataclass(frozen=True)
class RunInputs:
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    squad: Source | None = None
    holdout: float = 0.0  # the share of train pages kept back; they are dev if there is no other
    init_from: str | None = None  # a model folder, for stages that would start from pretrained
    allow_imports: bool = False  # for that folder
    # The settings that reach a part through its base class, and where each is bound
    inherited: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)


@dataclasses.dataclass
class RunContext:
    run: "Run"
    stages: Sequence["Stage"]  # those that this command runs: all, or the one named by --stage
    inputs: RunInputs
    output_dir: str
    records_dir: str
    device: Device
    dev: Dev | None  # With --holdout, it is set once the first records are made.
    readable: Sequence[str] = SOURCES  # those that the working stage's fingerprint covers

    @property
    def held_out_file(self) -> str | None:
        """The file of the held-out pages, if they serve as dev."""
        return self.dev.source.paths[0] if self.dev and not self.inputs.dev else None

    def folder(self, stage: str) -> str:
        return os.path.join(self.output_dir, stage)

    def model(self, stage: str) -> ModelFolder:
        """The model that an earlier stage left."""
        return open_model_folder(self.folder(stage))

    def source(self, name: str) -> Source | None:
        """The pages of one of SOURCES. Held-out pages count as dev."""
        if name not in self.readable:
            raise NqError(f"a stage reads {name!r}, but does not list that in its `reads`")
        return self.dev.source if name == "dev" and self.dev else getattr(self.inputs, name)

    def set_aside(self, stage: str, why: str) -> None:
        """Moves a stage's outdated folder to superseded/, since it may hold hours of work."""
        self.device.on_chief(lambda: overwriting.set_aside(self.folder(stage), why))
