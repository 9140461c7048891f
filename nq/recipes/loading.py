"""Gin files and bindings, over the default recipe, to one part."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

from nq.answers.confidence import check_reachable
from nq.answers.decide import KINDS, Decider
from nq.config import parts, resolve
from nq.config.bindings import is_shipped, references
from nq.config.parts import Part
from nq.data.windowing.checkpoint_files import with_its_casing
from nq.data.windowing.tokenizers import WordPiece
from nq.modeling.encoders import Encoder
from nq.recipes import search_space  # noqa: F401  (so that a sweep's gin file can be read)
from nq.system.errors import BadSetting, NqError

P = TypeVar("P", bound=Part)

DEFAULT_RECIPE = "recipes/second_place.gin"


def read_settings(gin_files: Sequence[str], gin_params: Sequence[str]) -> list[resolve.Binding]:
    """If no setting names the stages, they all apply over the default recipe."""
    bindings = resolve.read_arguments(gin_files, gin_params)
    if names_stages(bindings):
        return bindings
    return resolve.read_file(str(resolve.SHIPPED / DEFAULT_RECIPE)) + bindings


def load(
    root: type[P],
    gin_files: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    reads_casing: bool = True,
) -> P:
    """Resolves gin settings into one part: a Run, or only its Decider, say.

    A checkpoint's casing may need a download, which work that tokenizes nothing can do without.
    """
    bindings, is_run = read_settings(gin_files, gin_params), root.__name__ == "Run"
    try:
        part = resolve.build(root, bindings)
    except BadSetting as error:
        is_unset = all(one.name not in ("ENCODER", "Recipe.encoder") for one in bindings)
        if not (is_unset and error.setting == "Recipe.encoder"):
            raise
        where = [one.where for one in bindings if one.name == "Run.stages"][-1]
        raise NqError(
            f"no encoder is set: {where} names the stages, so the default recipe is not read; give"
            f" --gin_file={DEFAULT_RECIPE} before it, or a file of encoders/"
        ) from None
    check_thresholds([part], bindings)
    report_unused([part], bindings, is_run)
    return _with_casing(part, bindings) if reads_casing and not sets_casing(bindings) else part


def sets_casing(bindings: Sequence[resolve.Binding]) -> bool:
    return _sets("lower_case", bindings)


def _sets(setting: str, bindings: Sequence[resolve.Binding]) -> bool:
    return any(one.setting == setting and not is_shipped(one) for one in bindings)


def _with_casing(root: P, bindings: Sequence[resolve.Binding]) -> P:
    """A shipped file knows its own checkpoint's casing. Any other checkpoint is asked."""
    shipped = [one.value for one in bindings if is_shipped(one)]
    own = [one.value for one in bindings if not is_shipped(one)]

    def cased(part: Part) -> Part:
        if not isinstance(part, Encoder) or (part.weights in shipped and part.weights not in own):
            return part
        tokenizer = with_its_casing(part.tokenizer, part.weights, part.revision)
        if isinstance(part.tokenizer, WordPiece) and _sets("keep_accents", bindings):
            tokenizer = dataclasses.replace(tokenizer, keep_accents=part.tokenizer.keep_accents)  # type: ignore[type-var]
        return dataclasses.replace(part, tokenizer=tokenizer)

    return parts.with_parts(root, cased) if own else root


def check_thresholds(roots: Sequence[Part], bindings: Sequence[resolve.Binding]) -> None:
    values = [one.value for one in bindings if one.setting in KINDS or one.is_macro]
    for part in parts.parts_within(tuple(roots)):
        if isinstance(part, Decider) and any(getattr(part.thresholds, k) in values for k in KINDS):
            check_reachable(part)


def names_stages(bindings: Sequence[resolve.Binding]) -> bool:
    """Whether the settings are a whole recipe, which inherits nothing."""
    sources = {binding.source for binding in bindings if binding.name == "Run.stages"}
    return not all(_only_adds_a_stage(source, bindings) for source in sources)


def report_unused(
    roots: Sequence[Part], bindings: Sequence[resolve.Binding], is_whole_run: bool
) -> None:
    """A file may describe more than this command builds: a sweep too, or a whole run."""
    unbuilt = {"Sweep", "Uniform", "LogUniform"}
    if bindings and not is_whole_run:
        everything = [*resolve.read_file(resolve.BASE_FILE), *read_settings((), ()), *bindings]
        named = {"Run", "Encoder", *(one.name for one in references(*everything))}
        kinds = (part.__mro__ for part in parts.registered() if part.__name__ in named)
        unbuilt |= named | {base.__name__ for bases in kinds for base in bases}
        unbuilt -= {type(part).__name__ for part in parts.parts_within(tuple(roots))}
        bindings = [one for one in bindings if not one.scope or one.source == resolve.PARAMETERS]
    resolve.report_unused_bindings(roots, bindings, unbuilt)


def _only_adds_a_stage(source: str, bindings: Sequence[resolve.Binding]) -> bool:
    """squad_first.gin is known by its content, since a checkout and a wheel each have a copy."""
    shipped = resolve.read_file(str(resolve.SHIPPED / "squad_first.gin"))
    own = (one for one in bindings if one.source == source)
    return {(one.key, repr(one.value)) for one in own} == {
        (one.key, repr(one.value)) for one in shipped
    }
