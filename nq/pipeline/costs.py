"""What a run's stages cost, as their folders record it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from nq.config import describe
from nq.system import console, files, overwriting, stored

FORMAT_VERSION = 1
_PREDICTED = "predicted.json"


class PredictionSummary(msgspec.Struct, kw_only=True):
    """Which test pages a run has answered, and how long that took."""

    format_version: int = FORMAT_VERSION
    fingerprint: str  # of the model, the pages and the files written
    seconds: float  # loading the model included
    inputs: dict[str, str] = {}  # the same three apart, so that a rerun can say which changed


class StageCost(NamedTuple):
    stage: str
    steps: int | None  # None for a stage that does not train
    positions: int | None
    seconds: float | None


def check_place(output_dir: str) -> None:
    """Refuses a predicted.json of the user's. One of nq's is known by its start, even if cut."""
    if files.exists(path := os.path.join(output_dir, _PREDICTED)):
        opening = "".join(files.read_bytes(path).decode("utf-8-sig", "replace").split())
        if not (opening[:17] in '{"format_version"' or '"fingerprint"' in opening):
            raise overwriting.refusal(path)


def read_predicted(output_dir: str) -> PredictionSummary | None:
    path = os.path.join(output_dir, _PREDICTED)
    return stored.read(path, PredictionSummary, FORMAT_VERSION) if files.exists(path) else None


def write_predicted(output_dir: str, inputs: dict[str, str], seconds: float) -> None:
    path = os.path.join(output_dir, _PREDICTED)
    fingerprint = describe.fingerprint(*inputs.values())
    stored.write(path, PredictionSummary(fingerprint=fingerprint, seconds=seconds, inputs=inputs))


def table(spent: Sequence[StageCost], budget: int | None) -> str:
    rows = [[*cost[:3], cost.seconds and round(cost.seconds)] for cost in spent]
    text = console.table(rows, ["stage", "steps", "positions", "seconds"])
    if budget:
        total = sum(cost.positions or 0 for cost in spent)
        text += f"\nTrained on {total:,} positions, with TRAIN_POSITIONS = {budget:,}"
    return text
