"""Natural Questions on TPUs: one pipeline, many recipes."""

from typing import TYPE_CHECKING, Any

from nq._compat import importer

if TYPE_CHECKING:
    from nq.pipeline.answerer import Answerer

__all__ = ["Answerer"]
__version__ = "0.1.0"

importer.install()


def __getattr__(name: str) -> Any:
    """Imports on first use, so that every command starts at once."""
    if name != "Answerer":
        return importer.old_submodule(__name__, name)
    from nq.pipeline.answerer import Answerer

    return Answerer
