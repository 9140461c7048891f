"""Every setting of every part is read by something other than its own check or description."""

import dataclasses
import inspect
import sys

import msgspec
import numpy as np
import pytest
import tensorflow as tf

from nq.answers.blend import Blend
from nq.answers.combine import Combiner
from nq.answers.confidence import Calibration
from nq.answers.decide import Decider, Thresholds
from nq.answers.decode import Decoder
from nq.answers.outputs import with_answers
from nq.answers.rules import Rule
from nq.config import parts
from nq.config.parts import Part, configurable
from nq.data.example import Written
from nq.data.readers import synthetic
from nq.data.records.answer_labels import AnswerLabels
from nq.data.records.augment import Augmenter
from nq.data.records.sampling import Sampler
from nq.data.windowing import tokenizers
from nq.data.windowing.markup import Markup, WrittenText
from nq.data.windowing.segment import CandidateWindows, Segmenter
from nq.modeling.heads.answer_types import FiveTypes
from nq.modeling.heads.base import Head
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.page import PageHead
from nq.modeling.heads.spans import SpanScorer
from nq.modeling.heads.tagged_spans import TaggedSpans
from nq.modeling.model import QAModel
from nq.pipeline.records import record_maker
from nq.pipeline.stages.base import Stage
from nq.recipes.search_space import LogUniform, Sweep, Uniform
from nq.training.settings import Optimizer, Schedule
from tests.builders import command, label, own_data, page, recipe_of, untrained_folder
from tests.tiny_checkpoints import write_small_ranker

# These go through every setting, whatever it does.
_GENERIC = ("nq.config.", "dataclasses", "copy", "gin.", "cloudpickle", "pickle")
_NOT_USES = ("check", "__post_init__", "__eq__", "__hash__", "__repr__")
EXAMPLES = list(synthetic.generate(8, seed=4))
WRITTEN = dataclasses.replace(page("<P> fox </P>"), written=Written("Who?", ["", "Fox", ""]))
STAGES = """
Run.stages = [@Pretrained(), @a/Train(), @Mine(), @b/Train(), @Combine()]
Pretrained.name = 'public'
Pretrained.recipe = @p/Recipe()
p/Recipe.head = @p/JointHead()
p/JointHead.types = None
Mine.model = 'public'
a/Train.name = 'a'
a/Recipe.partner = @Partner()
b/Train.name = 'b'
b/Train.teacher = 'a'
b/Train.mined = 'mined'
b/Recipe.sampler = @MinedNegatives()
b/Training.objective = @Distilled()
Ensemble.proposer = 'b'
Ensemble.members = ['b']
TRAIN_POSITIONS = 4000
MAX_STEPS = 1
"""


def concrete(base):
    shipped = (one for one in parts.registered() if one.__module__.startswith("nq."))
    return [one for one in shipped if issubclass(one, base) and not inspect.isabstract(one)]


@pytest.fixture
def reads(monkeypatch):
    found = set()

    def noting(self, name):
        if (type(self), name) not in found and name in getattr(
            type(self), "__dataclass_fields__", ()
        ):
            caller = sys._getframe(1)
            is_generic = caller.f_globals["__name__"].startswith(_GENERIC)
            if not is_generic and caller.f_code.co_name not in _NOT_USES:
                found.add((type(self), name))
        return object.__getattribute__(self, name)

    monkeypatch.setattr(Part, "__getattribute__", noting)
    return found


def unread(kinds, reads):
    settings = ((kind, name) for kind in kinds for name in parts.setting_names(kind))
    return sorted(f"{kind.__name__}.{name}" for kind, name in settings if (kind, name) not in reads)


def make_records(recipe):
    maker = record_maker(recipe)
    return [record for example in EXAMPLES for record in maker(example).records]


def evidence_of(recipe, decoders):
    """Takes a loss too."""
    head, windowing = recipe.head, recipe.windowing(recipe.vocabulary())
    model = QAModel(recipe.encoder, head, recipe.vocabulary().size)
    own = dataclasses.replace(EXAMPLES[0], is_from_document=True)
    tokenized = windowing.page(own, training=False)
    windows = windowing.windows(tokenized, training=False)[:1]
    features = {"input_ids": windows[0].input_ids()[None], "roles": windows[0].roles[None]}
    outputs = [{name: values.numpy()[0] for name, values in model(features).items()}]
    features |= {name: tf.zeros([1, size], tf.int32) for name, size in head.target_sizes().items()}
    head.loss(model(features), features)
    return [decoder.decode(tokenized, windows, outputs, head) for decoder in decoders]


def use_each_part(base):
    marked = CandidateWindows(neighbours=True, split=True, stride=8)
    make_records(dataclasses.replace(base, labelling=AnswerLabels(), segmenter=marked))
    for kind in concrete(Augmenter):
        make_records(dataclasses.replace(base, augmenters=(kind(),)))
    for seam, kinds in (("sampler", concrete(Sampler)), ("markup", concrete(Markup))):
        for kind in kinds:
            recipe = dataclasses.replace(base, **{seam: kind()})
            recipe.sampler.quota(len(make_records(recipe)))
            recipe.windowing(recipe.vocabulary()).page(EXAMPLES[0], training=False)
    written = dataclasses.replace(base, markup=WrittenText())
    written.windowing(written.vocabulary()).page(WRITTEN, training=False)
    heads = [kind(top_positions=3) for kind in concrete(Head)]
    heads += [OpeningTagHead(spans=kind(), types=FiveTypes()) for kind in concrete(SpanScorer)]
    sure_of_several = OpeningTagHead(spans=TaggedSpans(several_bias=1e5), types=FiveTypes())
    for head in (*heads, PageHead(types=FiveTypes()), sure_of_several):
        recipe = dataclasses.replace(base, head=head, segmenter=marked)
        make_records(recipe)
        evidence = evidence_of(recipe, [kind() for kind in concrete(Decoder) if head.types])
    evidence = (
        evidence_of(
            dataclasses.replace(base, head=OpeningTagHead(types=FiveTypes())), [base.decoder]
        )
        * 2
    )
    evidence += [
        msgspec.structs.replace(evidence[0], question=f"{evidence[0].shorts[0].text} or b")
    ]
    gold = [[label((4, 9))]] * 3
    rules = tuple(kind() for kind in concrete(Rule))
    for kind in concrete(Thresholds):
        Decider(rules=rules, thresholds=kind()).fit(evidence, gold).decide(evidence)
    right = [[label(one.longs[0].candidate.span, one.shorts[0].spans)] for one in evidence]
    Decider(rules=(Calibration(),)).fit(evidence * 2, right + [[label()]] * 3).decide(evidence)
    retrieved = msgspec.structs.replace(evidence[0], is_retrieved=True)
    assert Decider(thresholds=Thresholds(collection_allowance=1.0)).decide([retrieved])
    members = [[one] * 2 for one in with_answers(evidence, Decider())]
    for kind in concrete(Combiner):
        Blend(combiner=kind()).fit(members, gold)
    for kind in concrete(Optimizer):
        kind().make(1.0, base.training)
    for kind in concrete(Schedule):
        kind().share(1.0, 1, 2)
    ranges = {"A": Uniform(low=0, high=1), "B": LogUniform(low=1, high=2)}
    Sweep(parameters=ranges, random_trials=1).trials()
    assert set(concrete(Segmenter)) == {type(base.segmenter), CandidateWindows}


@pytest.mark.long
@pytest.mark.eager
def test_every_setting_is_read(reads, tiny, checkpoints, pages, tmp_path):
    tokenizers._cached_splitter.cache_clear()  # An earlier test's would not be made again.
    use_each_part(recipe_of(tiny))
    for family in ("albert", "deberta-v2", "modernbert"):
        other = recipe_of(str(checkpoints[family] / "tiny.gin"))
        make_records(other)
        QAModel(other.encoder, other.head, other.vocabulary().size)
    folder = untrained_folder(tmp_path / "modern", [str(checkpoints["modernbert"] / "tiny.gin")])
    command("export", model_dir=folder, output_dir=tmp_path / "exported", format="safetensors")
    (tmp_path / "stages.gin").write_text(STAGES)
    gin = [tiny, tmp_path / "stages.gin"]
    command("run", output_dir=tmp_path / "run", gin_file=gin, max_examples=12, **pages)
    own = {"gin_file": own_data(tiny), "gin_param": ["MAX_STEPS=1"]}
    command("run", output_dir=tmp_path / "own", train=pages["train"], **own)
    own["gin_file"] += [str(tmp_path / "judged.gin")]
    (tmp_path / "judged.gin").write_text(
        "Run.then = [@BeforeAndAfter()]\nBeforeAndAfter.before = 'model'\n"
    )
    command("run", output_dir=tmp_path / "own", train=pages["train"], **own)
    ranker = write_small_ranker(tmp_path / "ranker", checkpoints["bert"])
    own["gin_file"] = ["recipes/best_v2.gin", tiny, ranker / "ranker.gin"]
    command("run", output_dir=tmp_path / "ranked", train=pages["train"], **own)
    kinds = [kind for kind in concrete(Part) if kind is not Stage]  # A plain Stage does nothing.
    assert len(kinds) > 60 and unread(kinds, reads) == []


def test_a_setting_that_only_its_check_reads_is_found(reads):
    @configurable
    class Lopsided(Part):
        used: int = 1
        unused: int = 2

        def check(self):
            assert self.unused

    assert Lopsided() == Lopsided() and np.isfinite(Lopsided().used)
    assert unread([Lopsided], reads) == ["Lopsided.unused"]
