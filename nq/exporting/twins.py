"""Which parts a SavedModel can serve.

A SavedModel holds no Python, so the graph_*.py files repeat each step from markup to decider in
TensorFlow: its twin. The table is frozen, so that a new part need not be written twice. Add to it
only when someone needs the part served, with a case in tests/exporting/test_twins.py.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping

from nq.answers import rules
from nq.answers.confidence import Calibration, YesNoQuestions
from nq.answers.decide import Decider, FourThresholds, Thresholds
from nq.answers.decode import BestWindow, MeanOverWindows, Votes
from nq.config.parts import Part, Phase
from nq.data.windowing.markup import (
    ContextMarkers,
    HeadedText,
    PlainText,
    SimplifiedTags,
    TagTokens,
    WrittenText,
)
from nq.data.windowing.segment import CandidateWindows, SlidingWindows
from nq.modeling.heads.answer_types import BinaryType, FiveTypes, TwoTypes
from nq.modeling.heads.boundary import BoundaryHead
from nq.modeling.heads.candidate import CandidateHead
from nq.modeling.heads.joint import JointHead
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.spans import ConditionalEnd, CrossSpans, NoSpans, StartEnd
from nq.modeling.heads.tagged_spans import TaggedSpans
from nq.recipes.recipe import Recipe
from nq.system.errors import NqError

SERVED: dict[str, tuple[type[Part], ...]] = {
    "recipe": (Recipe,),
    "markup": (TagTokens, SimplifiedTags, PlainText, WrittenText, ContextMarkers, HeadedText),
    "segmenter": (SlidingWindows, CandidateWindows),
    "head": (OpeningTagHead, JointHead, BoundaryHead, CandidateHead),
    "spans": (StartEnd, CrossSpans, ConditionalEnd, TaggedSpans, NoSpans),
    "types": (FiveTypes, TwoTypes, BinaryType),
    "decoder": (BestWindow, MeanOverWindows, Votes),
    "decider": (Decider,),
    "thresholds": (Thresholds, FourThresholds),
    "rules": (
        rules.TypeRule,
        rules.TypeScores,
        rules.YesNoThresholds,
        rules.YesOrNo,
        rules.ListItemRule,
        rules.TopLevelRule,
        rules.LevelRule,
        rules.Rivals,
        rules.Verifier,
        YesNoQuestions,
        Calibration,
    ),
}
# A subclass may override these and still be served.
_OVERRIDABLE = {
    # The graph calls or reads them.
    *("make_layers", "call", "revise", "UNITS", "added_tokens", "strides"),
    *("SPELLINGS", "BY_POSITION"),
    # They have no part in prediction.
    *("targets", "make_targets", "target_sizes", "loss", "type_loss", "log_likelihoods"),
    *("fit", "judge", "cross_validate", "candidate_scores", "check", "check_segmenter"),
    *("max_answer_pieces", "predicts_yes_no", "PREDICTS_YES_NO", "HAS_END_LOGITS"),
    *("NEEDS_TYPES", "NEEDS_STARTS", "_target_spans", "fit_choices", "_abc_impl"),
    *("PREDICTS_SEVERAL", "predicts_several_spans", "labels_empty_windows"),
    # They only say which outputs Python is to be sent.
    *("OUTPUTS", "NEEDS_SPANS", "CALLS_READ_LONG", "outputs_read"),
}
# Settings that are newer than the release, and that the twins know or that prediction does not read
_KNOWN_SETTINGS = (
    *("header", "hidden", "labelling", "kept_back", "predict_nearest", "predict_max_length"),
    *("inside_words", "bert_joint", "overlap", "whole_words", "top_positions", "top_counts_cls"),
    *("empty_keeps_span", "stray_means_none", "lowest_null", "is_fitted", "always_given"),
    # A SavedModel takes every page for one of NQ's.
    *("header_rows", "matches_headings", "retrieval_weight"),
    *("collection_long_weights", "collection_short_weights", "collection_allowance"),
)


def check_served(recipe: Recipe) -> None:
    """Refuses a recipe whose SavedModel could answer otherwise than nq.predict."""
    for part in serving_parts(recipe):
        if reason := next(_differences(part), None):
            raise NqError(
                f"a SavedModel cannot serve {reason}; use nq.predict or nq.Answerer, or export"
                " the encoder with --format=safetensors"
            )


def serving_parts(recipe: Recipe) -> list[Part]:
    steps = (recipe.markup, recipe.segmenter, recipe.head, recipe.decoder, recipe.decider)
    return [recipe, *_parts_read_by_twins(steps)]


def twin_of(part: Part, method: str, twins: Mapping[Callable, Callable]) -> Callable:
    """By the method and not the class, so that a subclass that only adds layers has one too."""
    if twin := twins.get(getattr(type(part), method)):
        return twin
    raise NqError(f"{type(part).__name__}.{method} is Python, which a SavedModel cannot hold")


def _nearest_served(part: Part) -> type[Part] | None:
    served = {kind for kinds in SERVED.values() for kind in kinds}
    return next((base for base in type(part).__mro__ if base in served), None)


def _parts_read_by_twins(value: object) -> Iterator[Part]:
    """Not those in a field that a subclass adds: only its own layers or losses can use them."""
    if isinstance(value, tuple):
        for item in value:
            yield from _parts_read_by_twins(item)
    elif isinstance(value, Part):
        yield value
        for name in getattr(_nearest_served(value), "__dataclass_fields__", ()):
            yield from _parts_read_by_twins(getattr(value, name))


def _differences(part: Part) -> Iterator[str]:
    """How the part departs from the nearest class that has a twin."""
    kind, served = type(part), _nearest_served(part)
    if not served:
        yield kind.__name__
        return
    fields = {field.name: field for field in dataclasses.fields(served)}  # type: ignore[arg-type]
    for name in sorted(set(dir(served)) - _OVERRIDABLE - set(fields)):
        own, inherited = (inspect.getattr_static(cls, name) for cls in (kind, served))
        if own is not inherited and not name.startswith("__"):
            yield f"{kind.__name__}, which has its own {getattr(own, 'derived_from', name)}"
    for name, field in fields.items():
        # A setting that is newer than the twins. Those of training are in the layers themselves.
        is_unknown = field.metadata.get("is_new") and getattr(part, name) != field.default
        is_unknown = is_unknown and name not in _KNOWN_SETTINGS
        if is_unknown and field.metadata["phase"] in (Phase.RECORDS, Phase.PREDICTION):
            yield f"{kind.__name__}.{name} = {getattr(part, name)!r}"
