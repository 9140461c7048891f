"""Tiny checkpoints, pages and evidence, and ways to call the commands."""

import contextlib
import gc
import importlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import safetensors.numpy

from nq.answers.evidence import Candidate, Evidence, LongEvidence, ShortEvidence
from nq.answers.metrics import AnswerSpan, Label
from nq.config.resolve import SHIPPED
from nq.data.example import Annotation, Example, Span
from nq.data.readers import formats, synthetic
from nq.inference import model_folder, model_writing
from nq.pipeline.run import load_run

ROOT = Path(__file__).parents[1]
PYTHONPATH = f"{ROOT}:{ROOT}/tests/startup"  # of each process that a test starts
RECIPES = sorted(f"recipes/{path.name}" for path in SHIPPED.glob("recipes/*.gin"))
ZERO_SHOT = "recipes/zero_shot.gin"
NO_TRAINING = [name for name in RECIPES if "zero_shot" in name]
ENSEMBLES = sorted(f"ensembles/{path.name}" for path in SHIPPED.glob("ensembles/*.gin"))
ONE_PROCESS = {"NQ_ONE_PROCESS": "1"}  # Each further process costs a test six seconds.


def own_data(tiny):
    """The gin files of own_data.gin with a tiny encoder, which as it is makes the baseline too."""
    untrained, own = (Path(tiny).with_name(name) for name in ("untrained.gin", "own.gin"))
    untrained.write_text("Run.stages = [@Pretrained()]\n")
    own.write_text(f"Run.baseline = {['recipes/reader.gin', str(untrained), tiny]}\n")
    return ["recipes/own_data.gin", tiny, str(own)]


def arguments(**flags):
    listed = {name: v if isinstance(v, list | tuple) else [v] for name, v in flags.items()}
    return [f"--{name}={value}" for name, values in listed.items() for value in values]


def command(name, **flags):
    """Runs a command in this process."""
    importlib.import_module(f"nq.{name}").main(arguments(**flags))


def start(name, env=None, **flags):
    """Starts a command as a user would."""
    return subprocess.Popen(
        [sys.executable, "-m", f"nq.{name}", *arguments(**flags)],
        env={**os.environ, "PYTHONPATH": PYTHONPATH, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, code=0):
    out, err = process.communicate(timeout=300)
    assert process.returncode == code, err
    return out, err


@contextlib.contextmanager
def interrupted_at(owner, name, number):
    """Ctrl-C comes just before that call, and must end the block."""
    original, calls = getattr(owner, name), itertools.count(1)

    def counted(*arguments, **named):
        if next(calls) == number:
            raise KeyboardInterrupt
        return original(*arguments, **named)

    with mock.patch.object(owner, name, counted), pytest.raises(KeyboardInterrupt):
        yield


def documented(file_name, folder):
    """Writes an example file of docs/extending.md, and returns its path."""
    text = (ROOT / "docs/extending.md").read_text().split(f"In `{file_name}`:")[1]
    (folder / file_name).write_text(text.split("```")[1].partition("\n")[2])
    return folder / file_name


def live_variables():
    """Their handles, which a graph can hold even after the variables are gone."""
    import tensorflow as tf

    tensors = (one for one in gc.get_objects() if type(one) is tf.__internal__.EagerTensor)
    return sum(one.dtype == tf.resource for one in tensors)


def recipe_of(*gin_files, params=()):
    return load_run(gin_files, params).training_stage().recipe


def untrained_folder(path, gin_files, params=()):
    """A model folder of the checkpoint, with a random head whose logits lie far apart."""
    from nq.modeling import weights
    from nq.modeling.model import QAModel

    recipe = recipe_of(*gin_files, params=[*params, "Encoder.initializer_range=0.5"])
    size = recipe.vocabulary().size
    model = QAModel(recipe.encoder, recipe.head, size, recipe.partner, ranker=recipe.ranker)
    weights.load_pretrained(model)
    info = model_folder.ModelInfo(weights_fingerprint="untrained", question_form="written")
    folder = model_folder.ModelFolder(str(path), info, recipe)
    weights.save(model, folder.file(model_folder.WEIGHTS))
    model_writing.write_vocabulary(folder.path, recipe.vocabulary())
    model_writing.write_model_folder(folder, recipe)
    return path


def without_checksums(model_dir):
    """Makes a model folder as nq 0.1.0 wrote it."""
    for path in [*Path(model_dir).rglob("model.json"), *Path(model_dir).rglob("predictions.json")]:
        added = ("checksum", "checksums", "training_fingerprint")
        values = json.loads(path.read_bytes())
        path.write_text(json.dumps({k: v for k, v in values.items() if k not in added}))
    return model_dir


def weights_of(model_dir):
    return safetensors.numpy.load_file(Path(model_dir) / "weights.safetensors")


def write_pages(path, examples):
    Path(path).write_bytes(b"".join(formats.to_kaggle_json(e) + b"\n" for e in examples))
    return str(path)


def page(text, question="what is it", long=None, shorts=(), yes_no="NONE", example_id=1):
    """`long` is a candidate's index."""
    words = text.split(" ")
    candidates = synthetic.find_candidates(words)
    span = None if long is None else candidates.span(long)
    annotation = Annotation(span, tuple(Span(*short) for short in shorts), yes_no)
    return Example(example_id, question, words, candidates, (annotation,))


def label(long=None, shorts=(), yes_no="NONE"):
    places = tuple(AnswerSpan(Span(*short)) for short in shorts)
    return Label(AnswerSpan(Span(*long)) if long else None, places, yes_no)


def candidate(index, tag="<P>"):
    """Candidate i holds the words from 10 i to 10 i + 10."""
    return Candidate(index, Span(10 * index, 10 * index + 10), tag)


def long_evidence(index, score, probability=0.5, **fields):
    return LongEvidence(
        candidate=candidate(index), score=score, logit=score, probability=probability, **fields
    )


def short_evidence(start, end, score, probability=0.5, **fields):
    fields.setdefault("within", (candidate(start // 10),))
    return ShortEvidence(spans=(Span(start, end),), score=score, probability=probability, **fields)


def evidence(longs=(), shorts=(), example_id=1, read=((0, 9),), **fields):
    read = tuple(Span(*indices) for indices in read)
    return Evidence(
        example_id=str(example_id),
        question="q",
        read=read,
        longs=tuple(longs),
        shorts=tuple(shorts),
        **fields,
    )
