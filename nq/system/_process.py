"""Spares a command the garbage collector's passes over TensorFlow's objects, at 0.4 s each."""

import gc
import sys

_may_freeze = False


def allow_freezing() -> None:
    """Frozen objects are never finalised, so not if a user's parts may be among them."""
    global _may_freeze
    _may_freeze = "nq.config.parts" not in sys.modules


def freeze_imports() -> None:
    """Call it after TensorFlow is imported, and before any gin file is read."""
    global _may_freeze
    if _may_freeze:
        gc.freeze()
    _may_freeze = False
