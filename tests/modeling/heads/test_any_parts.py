"""Any head, span scorer, markup, segmenter, sampler and decoder work together, or are refused."""

import dataclasses
import functools
import itertools
import types

import numpy as np
import pytest
import tensorflow as tf

from nq.answers.decode import BestWindow, MeanOverWindows, Votes
from nq.data.records.page_records import RecordMaker
from nq.data.records.sampling import (
    EmptyShare,
    KeepRate,
    MinedNegatives,
    NearNegatives,
    TfidfNegatives,
    UniformNegatives,
)
from nq.data.windowing.markup import ContextMarkers, SimplifiedTags, TagTokens
from nq.data.windowing.segment import CandidateWindows, SlidingWindows
from nq.modeling import weights
from nq.modeling.heads.answer_types import FiveTypes
from nq.modeling.heads.boundary import BoundaryHead
from nq.modeling.heads.candidate import CandidateHead
from nq.modeling.heads.joint import JointHead
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.spans import ConditionalEnd, CrossSpans, StartEnd
from nq.modeling.heads.tagged_spans import TaggedSpans
from nq.modeling.model import QAModel
from nq.system.errors import NqError
from nq.training.settings import Distilled
from tests.builders import page, recipe_of

EXAMPLE = page(f"<P> {'fox ' * 60}</P> <Ul> <Li> red owl </Li> </Ul>", long=2, shorts=[(64, 66)])
MINED = types.SimpleNamespace(of=lambda example: np.zeros(len(example.candidates)))
SAMPLERS = [
    EmptyShare(),
    KeepRate(),
    UniformNegatives(),
    MinedNegatives(),
    TfidfNegatives(),
    NearNegatives(),
]
SEGMENTERS = [SlidingWindows(stride=16, marks=True), CandidateWindows(neighbours=True)]


def padded(rows, size):
    return tf.constant([[*row, *[0] * (size - len(row))] for row in rows], tf.int32)


@pytest.mark.long
@pytest.mark.parametrize(
    "spans",
    [StartEnd(gold_spans=2), CrossSpans(), ConditionalEnd(), TaggedSpans()],
    ids=lambda spans: type(spans).__name__,
)
@pytest.mark.parametrize("kind", [OpeningTagHead, JointHead, BoundaryHead, CandidateHead])
def test_parts_combine(kind, spans, tiny):
    if (kind, type(spans)) == (BoundaryHead, ConditionalEnd):
        with pytest.raises(NqError, match="needs plain end logits"):
            kind(spans=spans)
        return
    if (kind, type(spans)) == (JointHead, TaggedSpans):
        with pytest.raises(NqError, match="cannot learn spans from their hull"):
            kind(spans=spans)
        kind = functools.partial(JointHead, target="first")
    head, base = kind(spans=spans, types=FiveTypes()), recipe_of(tiny)
    model = QAModel(base.encoder, head, base.encoder.vocab_size + 200)
    weights.load_pretrained(model)
    segmenters = SEGMENTERS[1:] if kind is CandidateHead else SEGMENTERS
    for markup, segmenter in itertools.product(
        [TagTokens(), SimplifiedTags(), ContextMarkers()], segmenters
    ):
        recipe = dataclasses.replace(base, head=head, markup=markup, segmenter=segmenter)
        windowing = recipe.windowing(recipe.vocabulary())
        makers = (RecordMaker(windowing, (), one, head, 1, 0, mined=MINED) for one in SAMPLERS)
        records = [record for maker in makers for record in maker(EXAMPLE).records]
        assert {record.label.name for record in records} >= {"NONE", "SHORT"}
        parsed = [tf.train.Example.FromString(r.serialized).features.feature for r in records]
        batch = {
            name: padded([one[name].int64_list.value for one in parsed], size)
            for name, size in recipe.feature_sizes.items()
        }
        logits = model(batch)
        losses = head.loss(logits, batch).numpy()
        assert losses.min() > 0 and losses.max() < 60  # No target is masked out.
        assert Distilled().loss(head, logits, batch, logits).numpy() == pytest.approx(losses / 2)

        tokenized = windowing.page(EXAMPLE, training=False)
        windows = windowing.windows(tokenized, training=False)
        inputs = {
            "input_ids": [w.input_ids() for w in windows],
            "roles": [w.roles for w in windows],
        }
        logits = model({name: padded(rows, recipe.max_length) for name, rows in inputs.items()})
        outputs = [
            {name: v.numpy()[row] for name, v in logits.items()} for row in range(len(windows))
        ]
        for decoder in (BestWindow(), MeanOverWindows(), Votes()):
            (answer,) = recipe.decider.decide([decoder.decode(tokenized, windows, outputs, head)])
            assert answer.long and all(map(answer.long.contains, answer.shorts))
