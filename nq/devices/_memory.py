"""Frees the device memory of finished models."""

import gc

from nq.devices.connection import Device

models_made = 0  # in this process


def make_room(device: Device) -> None:
    """Call it before a model is made."""
    global models_made
    release(device)
    models_made += 1


def release(device: Device) -> None:
    if models_made:
        # TPUStrategy keeps every function that it has run, and with it the function's variables.
        getattr(device.strategy.extended, "_tpu_function_cache", {}).clear()
        # Graphs and layers refer to themselves, and freeing some lets go of others.
        while gc.collect():
            pass
