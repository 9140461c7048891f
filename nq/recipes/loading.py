"""Gin files and bindings, over the default recipe, to one part."""

from collections.abc import Sequence
from typing import TypeVar

from nq.config import resolve
from nq.config.parts import Part
from nq.recipes import search_space  # noqa: F401  (so that a sweep's gin file can be read)

P = TypeVar("P", bound=Part)

DEFAULT_RECIPE = "recipes/second_place.gin"


def read_settings(gin_files: Sequence[str], gin_params: Sequence[str]) -> list[resolve.Binding]:
    """If no setting names the stages, they all apply over the default recipe."""
    bindings = resolve.read_arguments(gin_files, gin_params)
    sources = {binding.source for binding in bindings if binding.name == "Run.stages"}
    if sources - {str(resolve.SHIPPED / "squad_first.gin")}:  # That one only adds to a recipe.
        return bindings
    return resolve.read_file(str(resolve.SHIPPED / DEFAULT_RECIPE)) + bindings


def load(root: type[P], gin_files: Sequence[str] = (), gin_params: Sequence[str] = ()) -> P:
    """Resolves gin settings into one part: a Run, or only its Decider, say."""
    bindings = read_settings(gin_files, gin_params)
    part = resolve.build(root, bindings)
    resolve.report_idle_parameters([part], bindings)
    return part
