"""A user's own scoring of a page takes effect, or is refused by name."""

import dataclasses
import pickle
from typing import ClassVar

import cloudpickle
import numpy as np
import pytest

from nq.answers.decode import BestWindow, Decoder, LongRatings, MeanOverWindows, Votes
from nq.answers.evidence import EvidenceFile
from nq.answers.window_scores import IMPOSSIBLE, LongScores
from nq.config import code
from nq.config.parts import Phase, configurable
from nq.data.records.sampling import EmptyShare
from nq.data.windowing.segment import CandidateWindows
from nq.exporting import twins
from nq.inference.page_work import Decoding
from nq.modeling.heads.answer_types import FiveTypes, TypeClassifier
from nq.modeling.heads.base import Head
from nq.modeling.heads.boundary import BoundaryHead
from nq.modeling.heads.candidate import CandidateHead
from nq.modeling.heads.joint import JointHead
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.spans import SpanScorer, StartEnd
from nq.modeling.heads.tagged_spans import TaggedSpans
from nq.modeling.lazy import tf
from nq.system.errors import NqError
from tests.builders import command, documented, recipe_of
from tests.inference import plain_decoding
from tests.inference.test_page_decoding import HEADS, PAGES, assert_close, decoded


def subclass(*bases, **members):
    return type("Own", bases, members)


def like(head, kind):
    return kind(**dict(head.settings()))


def with_bonus(base):
    class Hooked(base):
        def read_long(self, window, outputs, spans):
            scores = super().read_long(window, outputs, spans)
            return dataclasses.replace(scores, logits=scores.logits + 1)

    return Hooked


def with_array_bonus(base):
    class Arrays(base):
        def score_longs(self, page):
            longs = super().score_longs(page)
            return longs._replace(logits=longs.logits + 1)

    return Arrays


class BonusMixin:
    def read_long(self, window, outputs, spans):
        scores = super().read_long(window, outputs, spans)
        return dataclasses.replace(scores, logits=scores.logits + 1)


@pytest.fixture
def scores_with(tiny):
    recipe = recipe_of(tiny)

    def scores_with(**parts):
        return decoded(dataclasses.replace(recipe, **parts), PAGES[0], is_mining=True)[0]

    return scores_with


@pytest.mark.parametrize("head", [OpeningTagHead(), *HEADS, BoundaryHead(), CandidateHead()])
def test_a_hook_that_only_calls_super_changes_nothing(head, tiny):
    class Passing(type(head)):
        def read_long(self, window, outputs, spans):
            return super().read_long(window, outputs, spans)

    segmenter = CandidateWindows(stride=9, split=True, neighbours=True)
    recipe = dataclasses.replace(recipe_of(tiny), segmenter=segmenter, head=head)
    for decoder in (BestWindow(), MeanOverWindows()):
        given, wanted = (
            decoded(dataclasses.replace(recipe, head=each, decoder=decoder), PAGES[7])[0]
            for each in (like(head, Passing), head)
        )
        assert_close(given, wanted)


@pytest.mark.parametrize("base", [OpeningTagHead, JointHead])
def test_hooks_and_array_methods_build_on_each_other(base, scores_with):
    mixed = subclass(BonusMixin, base)
    for kind, bonus in [
        (with_bonus(base), 1),
        (with_array_bonus(base), 1),
        (subclass(with_bonus(base)), 1),
        (subclass(subclass(base), with_bonus(base)), 1),
        (mixed, 1),
        (with_bonus(subclass(mixed)), 2),
        (with_bonus(with_array_bonus(with_bonus(base))), 3),
        (with_array_bonus(with_bonus(with_array_bonus(base))), 3),
    ]:
        wanted = scores_with(head=base()) + bonus
        np.testing.assert_allclose(scores_with(head=kind()), wanted, atol=1e-5)


def test_a_hook_gets_every_output_and_the_spans_of_its_window(tiny):
    class Plain(Head):
        targets = loss = None

        def read_long(self, window, outputs, spans):
            assert outputs["ends"].shape[1] == len(outputs["long"]) == len(window) + 2  # padded
            wanted = plain_decoding.read_spans(self.spans, outputs, len(window))
            floor = IMPOSSIBLE / 2
            np.testing.assert_allclose(
                spans.logits.clip(floor), wanted.logits.clip(floor), 1e-6, 1e-4
            )
            assert spans.log_normalizer == pytest.approx(wanted.log_normalizer, abs=1e-4)
            assert bool(spans.several) == bool(wanted.several)
            return plain_decoding.read_long(OpeningTagHead(), window, outputs, spans)

    for spans in (StartEnd(), TaggedSpans()):
        recipe = dataclasses.replace(recipe_of(tiny), decoder=MeanOverWindows())
        given, wanted = (
            decoded(dataclasses.replace(recipe, head=kind(spans=spans)), PAGES[0])[0]
            for kind in (Plain, OpeningTagHead)
        )
        assert_close(given, wanted)
    assert Decoding(recipe.decoder, Plain(), is_mining=True).names is None


def test_a_hook_from_a_notebooks_cell_reaches_the_workers(scores_with, monkeypatch):
    pickled = cloudpickle.dumps(with_bonus(OpeningTagHead)())
    monkeypatch.setattr(
        cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", {}
    )  # a new process
    head = pickle.loads(pickled)
    assert head.CALLS_READ_LONG
    np.testing.assert_allclose(scores_with(head=head), scores_with() + 1, atol=1e-5)


def test_a_hook_must_score_each_candidate(scores_with):
    head = subclass(OpeningTagHead, read_long=lambda *_: LongScores(np.zeros(99), 0, np.zeros(99)))
    with pytest.raises(
        NqError, match=r"Own.read_long must give a logit and a probability for each"
    ):
        scores_with(head=head())


def test_a_head_needs_one_way_to_score_and_no_more():
    with pytest.raises(TypeError, match="read_long"):
        subclass(Head, targets=None, loss=None)()
    with pytest.raises(NqError, match=r"Own.read_long would never be called beside"):
        subclass(OpeningTagHead, read_long=lambda *_: None, score_longs=lambda *_: None)


def test_the_documented_scoring_works_in_both_forms(scores_with, tmp_path):
    module = {"__name__": __name__}
    exec(documented("my_scoring.py", tmp_path).read_text(), module)
    wanted = scores_with() - 0.5 * ~PAGES[0].candidates.top_level
    assert np.isfinite(wanted[~PAGES[0].candidates.top_level]).any()
    for name in ("TopLevelHead", "FastTopLevelHead"):
        np.testing.assert_allclose(scores_with(head=module[name]()), wanted, atol=1e-5)


def test_an_own_decoder_rates_and_says_what_it_reads(scores_with):
    class ByNullSpan(BestWindow):
        def rate_longs(self, page):
            scores = page.spans.start_logits[page.table.cls_places][page.table.pairs.windows]
            return LongRatings(scores, scores, scores)

    with pytest.raises(NqError, match=r"'start' is read, but was not asked.*NEEDS_SPANS"):
        scores_with(decoder=ByNullSpan())
    assert np.isfinite(scores_with(decoder=subclass(ByNullSpan, NEEDS_SPANS=True)())).all()


def test_an_own_decode_can_pass_on_some_of_the_windows(tiny):
    class FirstTwo(BestWindow):
        def decode(self, page, windows, outputs, head):
            return super().decode(page, windows[:2], outputs[:2], head)

    recipe = dataclasses.replace(recipe_of(tiny), head=HEADS[2], decoder=FirstTwo())
    given, cut, outputs = decoded(recipe, PAGES[7])
    page, windows = cut.windows.open()
    assert len(windows) > 2
    assert given == BestWindow().decode(page, windows[:2], outputs[:2], recipe.head)


@pytest.mark.parametrize(
    ("bases", "method", "instead"),
    [
        ((Decoder, BestWindow, Votes), "rate", "rate_longs and rate_spans"),
        ((Decoder, MeanOverWindows), "span_logits", "room_for_spans"),
        ((Head, OpeningTagHead), "read", "read_long or score_longs"),
        ((SpanScorer, TaggedSpans), "read", "score_spans"),
        ((TypeClassifier, FiveTypes), "read", "score_types"),
    ],
)
def test_a_method_that_is_no_longer_called_is_refused_by_name(bases, method, instead):
    message = f"Own.{method} would never be called.*; override {instead} instead"
    mixin = subclass(**{method: lambda *_: None})
    for base in bases:
        with pytest.raises(NqError, match=message):
            subclass(base, **{method: lambda *_: None})
        with pytest.raises(NqError, match=message):
            subclass(mixin, base)


def test_a_run_shows_that_refusal_and_a_setting_may_have_the_name(tiny, tmp_path, monkeypatch):
    text = "from nq.answers.decode import Votes\nclass Old(Votes):\n    def rate(self): ..."
    (tmp_path / "old_decoder.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(NqError, match=r"Old.rate would never be called"):
        recipe_of(tiny, params=["import old_decoder"])

    @configurable
    class Rated(Votes):
        rate: float = 0.5


OWN_METHODS = [
    ("head", "read_long"),
    ("head", "score_longs"),
    ("spans", "score_spans"),
    ("types", "score_types"),
    *(("decoder", name) for name in ("decode", "rate_longs", "rate_spans")),
    *(("decoder", name) for name in ("room_for_spans", "revise_outputs")),
]


@pytest.mark.parametrize(("seam", "method"), OWN_METHODS)
def test_own_scoring_is_not_exported_and_changes_only_prediction(seam, method, tiny):
    def recipe_with(**members):
        parts = {"decoder": Votes, "head": JointHead, "spans": StartEnd, "types": FiveTypes}
        parts[seam] = subclass(parts[seam], **members)
        head = parts["head"](spans=parts["spans"](), types=parts["types"]())
        return dataclasses.replace(recipe_of(tiny), head=head, decoder=parts["decoder"]())

    plain, changed = recipe_with(), recipe_with(**{method: lambda *_: None})
    twins.check_served(plain)
    with pytest.raises(NqError, match=f"cannot serve Own, which has its own {method};"):
        twins.check_served(changed)
    for phase in (Phase.RECORDS, Phase.TRAINING, Phase.PREDICTION):
        is_same = code.checksums(plain, phase) == code.checksums(changed, phase)
        assert is_same == (phase != Phase.PREDICTION)


@pytest.mark.parametrize("name", ["score_spans", "loss", "OUTPUTS"])
def test_a_samplers_helper_with_the_name_of_a_heads_method_changes_the_records(name):
    first, second = (subclass(EmptyShare, **{name: value})() for value in (1, 2))
    assert code.checksums(first, Phase.RECORDS) != code.checksums(second, Phase.RECORDS)


@pytest.mark.parametrize(
    ("wrong", "gave"),
    [
        (lambda longs: longs.logits, "ndarray"),
        (lambda longs: longs._replace(null_logits=longs.logits), r"\[\((\d+),\), \(\1,\), "),
        (lambda longs: longs._replace(logits=longs.logits[:, None]), r"\[\(\d+, 1\)"),
    ],
)
def test_long_scores_of_another_shape_are_refused(wrong, gave, scores_with):
    class Own(OpeningTagHead):
        def score_longs(self, page):
            return wrong(super().score_longs(page))

    with pytest.raises(NqError, match=rf"Own.score_longs must give PageLongs.* but gave {gave}"):
        scores_with(head=Own())


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"read_longs": len}, "name it read_long"),
        ({"score_long": len}, "name it score_longs"),
        ({"OUTPUTS": ("long",)}, "must give each an axis"),
    ],
)
def test_a_slip_in_a_heads_definition_is_refused(members, message):
    with pytest.raises(NqError, match=message):
        subclass(OpeningTagHead, **members)


@configurable
class WithoutLong(OpeningTagHead):
    def make_layers(self, dense, width):
        return Head.make_layers(self, dense, width)

    def call(self, layers, hidden, features):
        unit = hidden / tf.norm(hidden, axis=-1, keepdims=True)  # NaN until weights are loaded
        return Head.call(self, layers, unit, features)

    def loss(self, logits, features):
        return tf.reduce_mean(self.spans.loss(logits, features) * features["weight"][:, 0])

    def read_long(self, window, outputs, spans):
        firsts = outputs["start"][window.edges[0]]
        return LongScores(firsts, outputs["start"][0], np.ones(len(firsts)))


@pytest.mark.long
def test_an_unusual_but_sound_head_passes_the_checks_before_training(tiny, pages, tmp_path):
    params = ["Recipe.head=@WithoutLong()", "MAX_STEPS=1"]
    sources = {"train": pages["dev"], "test": pages["test"]}
    command("run", output_dir=tmp_path, gin_file=tiny, gin_param=params, **sources)
    assert all(found.longs for found in EvidenceFile(f"{tmp_path}/evidence.jsonl"))


@configurable
class MisspeltOutput(OpeningTagHead):
    OUTPUTS: ClassVar = {"lung": 0}


@configurable
class WrongAxis(OpeningTagHead):
    OUTPUTS: ClassVar = {"long": 1}


@configurable
class LossInAColumn(OpeningTagHead):
    def loss(self, logits, features):
        return super().loss(logits, features)[:, None]


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("MisspeltOutput", "OUTPUTS names 'lung', but .* gives only end, long, start$"),
        ("WrongAxis", "a generated trial page: OUTPUTS gives 'long' the axis 1"),
        ("LossInAColumn", r"LossInAColumn.loss must have the shape \[batch\], but .* \(2, 1\)$"),
    ],
)
def test_a_mistake_in_a_head_stops_the_run_before_any_step(head, message, tiny, pages, tmp_path):
    flags = {"gin_file": tiny, "gin_param": f"Recipe.head=@{head}()", "train": pages["dev"]}
    with pytest.raises(NqError, match=f"^{message}"):
        command("run", output_dir=tmp_path, **flags)
    assert not list(tmp_path.glob("model/training/checkpoints/*"))
