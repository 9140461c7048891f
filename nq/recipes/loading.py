"""Gin files and bindings, over the default recipe, to one part."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

from nq.answers.confidence import check_reachable
from nq.answers.decide import KINDS, Decider
from nq.config import parts, resolve
from nq.config.bindings import PARAMETERS, SHIPPED, Binding, is_shipped, references
from nq.config.parts import Part
from nq.data.windowing.checkpoint_files import with_its_casing
from nq.data.windowing.tokenizers import WordPiece
from nq.modeling.encoders import Encoder
from nq.recipes import search_space
from nq.system.errors import BadSetting, NqError

P = TypeVar("P", bound=Part)

DEFAULT_RECIPE = "recipes/second_place.gin"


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
        is_unset = all(binding.name not in ("ENCODER", "Recipe.encoder") for binding in bindings)
        if not (is_unset and error.setting == "Recipe.encoder"):
            raise
        where = [binding.where for binding in bindings if binding.name == "Run.stages"][-1]
        raise NqError(
            f"no encoder is set: {where} names the stages, so the default recipe is not read; give"
            f" --gin_file={DEFAULT_RECIPE} before it, or a file of encoders/"
        ) from None
    check_thresholds([part], bindings)
    report_unused([part], bindings, is_run)
    return _with_casing(part, bindings) if reads_casing and not sets_casing(bindings) else part


def read_settings(gin_files: Sequence[str], gin_params: Sequence[str]) -> list[Binding]:
    """If no setting names the stages, they all apply over the default recipe."""
    bindings = resolve.read_arguments(gin_files, gin_params)
    if names_stages(bindings):
        return bindings
    return resolve.read_file(str(SHIPPED / DEFAULT_RECIPE)) + bindings


def names_stages(bindings: Sequence[Binding]) -> bool:
    """Whether the settings are a whole recipe, which inherits nothing."""
    sources = {binding.source for binding in bindings if binding.name == "Run.stages"}
    return not all(_only_adds_a_stage(source, bindings) for source in sources)


def sets_casing(bindings: Sequence[Binding]) -> bool:
    return _sets("lower_case", bindings)


def check_thresholds(roots: Sequence[Part], bindings: Sequence[Binding]) -> None:
    """Checks that a score can reach each threshold that the settings give."""
    values = [binding.value for binding in bindings if binding.setting in KINDS or binding.is_macro]
    for part in parts.parts_within(tuple(roots)):
        if not isinstance(part, Decider):
            continue
        if any(getattr(part.thresholds, kind) in values for kind in KINDS):
            check_reachable(part)


def report_unused(roots: Sequence[Part], bindings: Sequence[Binding], is_whole_run: bool) -> None:
    """A file may describe more than this command builds: a sweep too, or a whole run."""
    unbuilt = search_space.own_names()
    if bindings and not is_whole_run:
        everything = [*resolve.read_file(resolve.BASE_FILE), *read_settings((), ()), *bindings]
        named = {"Run", "Encoder", *(reference.name for reference in references(*everything))}
        kinds = (part.__mro__ for part in parts.registered() if part.__name__ in named)
        unbuilt |= named | {base.__name__ for bases in kinds for base in bases}
        unbuilt -= {type(part).__name__ for part in parts.parts_within(tuple(roots))}
        bindings = [
            binding for binding in bindings if not binding.scope or binding.source == PARAMETERS
        ]
    resolve.report_unused_bindings(roots, bindings, unbuilt)


def _sets(setting: str, bindings: Sequence[Binding]) -> bool:
    return any(binding.setting == setting and not is_shipped(binding) for binding in bindings)


def _with_casing(root: P, bindings: Sequence[Binding]) -> P:
    """A shipped file knows its own checkpoint's casing. Any other checkpoint is asked."""
    shipped = [binding.value for binding in bindings if is_shipped(binding)]
    own = [binding.value for binding in bindings if not is_shipped(binding)]

    def cased(part: Part) -> Part:
        if not isinstance(part, Encoder) or (part.weights in shipped and part.weights not in own):
            return part
        tokenizer = with_its_casing(part.tokenizer, part.weights, part.revision)
        if isinstance(part.tokenizer, WordPiece) and _sets("keep_accents", bindings):
            tokenizer = dataclasses.replace(tokenizer, keep_accents=part.tokenizer.keep_accents)  # type: ignore[type-var]
        return dataclasses.replace(part, tokenizer=tokenizer)

    return parts.with_parts(root, cased) if own else root


def _only_adds_a_stage(source: str, bindings: Sequence[Binding]) -> bool:
    """squad_first.gin is known by its content, since a checkout and a wheel each have a copy."""
    shipped = resolve.read_file(str(SHIPPED / "squad_first.gin"))
    own = [binding for binding in bindings if binding.source == source]
    return _contents(own) == _contents(shipped)


def _contents(bindings: Sequence[Binding]) -> set[tuple[str, str]]:
    return {(binding.key, repr(binding.value)) for binding in bindings}
