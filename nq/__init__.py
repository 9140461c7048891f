"""Natural Questions on TPUs: one pipeline, many recipes. From Python, start at nq.api."""

import importlib
from typing import TYPE_CHECKING, Any

from nq.system.runtime import VERSION as __version__

if TYPE_CHECKING:
    from nq.asking.answerer import Answerer

__all__ = ["Answerer", "__version__", "api"]
_IN_API = (
    *("ask", "create_tfrecords", "ensemble", "evaluate", "export", "mine", "predict", "report"),
    *("run", "train", "tune"),
)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that every command starts at once."""
    if name == "api":
        return importlib.import_module("nq.api")
    if name in _IN_API:
        raise AttributeError(f"nq.{name} is a command; from Python, call nq.api.{name}")
    if name != "Answerer":
        raise AttributeError(f"module 'nq' has no attribute {name!r}")
    from nq.asking.answerer import Answerer

    return Answerer
