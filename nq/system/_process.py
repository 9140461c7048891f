"""Settings for a process that runs one nq command. A program that imports nq keeps its own."""

import atexit
import gc
import os

_is_command = False


def prepare_for_command() -> None:
    global _is_command
    _is_command = True
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Our layers are tf_keras. Without this, TensorFlow also imports Keras 3: 2 s and 100 MB.
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    atexit.register(freeze_objects)


def freeze_objects() -> None:
    """Hides all present objects from the garbage collector. TensorFlow's cost it 0.4 s a pass."""
    if _is_command:
        gc.freeze()
