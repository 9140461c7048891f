"""What every function of the interface does around its work."""

import functools
import os
import tempfile
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from nq.devices.connection import Device, DeviceRequest, connect, prefer_onednn
from nq.system import disk, runtime
from nq.system.errors import NqError

P = ParamSpec("P")
R = TypeVar("R")


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        # Whichever call first imports TensorFlow decides these for all later ones.
        runtime.quieten_tensorflow()
        runtime.prepare_tensorflow()
        prefer_onednn()
        try:
            with disk.explaining_full(tempfile.gettempdir()):
                return function(*arguments, **keywords)
        except (NqError, KeyboardInterrupt) as error:
            _drop_locals(error)
            raise

    return call


def connected(request: DeviceRequest | None) -> Device:
    """Call it before any file is read, since one in a bucket is read with TensorFlow."""
    return connect(checked(request))


def checked(request: DeviceRequest | None) -> DeviceRequest:
    if not isinstance(request, DeviceRequest | None):
        raise NqError(f"device is {request!r}, but must be like DeviceRequest(require_gpu=True)")
    return request or DeviceRequest()


def keep_tpu_usable() -> None:
    """For work that imports TensorFlow but needs no device: no TPU can start after that import.

    A command has no later work, and has said so by `runtime.leave_local_tpu_alone`.
    """
    if runtime.local_tpu_generation() and os.environ.get("TPU_LOAD_LIBRARY") != "0":
        connect(DeviceRequest())


def _drop_locals(error: BaseException | None) -> None:
    """A notebook keeps its last exception, whose frames would keep a model on the device."""
    while error:
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            _ = frame.f_locals  # Before Python 3.13 it is a copy, which only reading it empties.
        error = error.__context__
