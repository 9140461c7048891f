import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from nq.answers.evidence import EvidenceFile
from nq.asking.answerer import Answerer
from nq.data.readers.reading import Source, read_examples
from nq.system.errors import NqError
from tests.builders import command, untrained_folder, weights_of

SERVE = """
import json, sys
import tensorflow as tf, tensorflow_text
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
for record in map(json.loads, open(sys.argv[2])):
    words = record["document_text"].split(" ")
    answer = serve(question=tf.constant(record["question_text"]), words=tf.constant(words))
    print(json.dumps({k: v.numpy().tolist() for k, v in answer.items() if v.dtype != tf.string}))
assert "nq" not in sys.modules and "official" not in sys.modules
"""


def assert_same(served, answer):
    assert list(served["long_span"]) == list(answer.long or (-1, -1))
    assert list(served["short_span"]) == list(answer.shorts[0] if answer.shorts else (-1, -1))
    assert list(map(tuple, served["short_spans"])) == list(answer.shorts)
    assert served["long_score"] == pytest.approx(answer.long_score, abs=2e-3)
    assert served["short_score"] == pytest.approx(answer.short_score, abs=2e-3)


def assert_serves_as_it_predicts(model_dir, examples, output_dir):
    import tensorflow as tf

    command("export", model_dir=model_dir, output_dir=output_dir)
    serve = tf.saved_model.load(str(output_dir)).signatures["with_candidates"]
    assert_same_answers(serve, model_dir, examples)


def assert_same_answers(serve, model_dir, examples):
    import tensorflow as tf

    examples = [dataclasses.replace(e, example_id=n) for n, e in enumerate(examples)]
    answers = Answerer(model_dir).answers(examples)
    for example, answer in zip(examples, answers, strict=True):
        spans = np.stack([example.candidates.starts, example.candidates.ends], axis=1)
        served = serve(
            question=tf.constant(example.question),
            words=tf.constant(list(example.words)),
            candidates=tf.constant(spans, tf.int32),
        )
        assert_same({name: value.numpy() for name, value in served.items()}, answer)
        assert served["yes_no"].numpy().decode() == answer.yes_no
        if answer.shorts and answer.short_score >= 0:
            texts = (" ".join(example.words[slice(*span)]) for span in sorted(answer.shorts))
            assert served["short_answer"].numpy().decode() == "; ".join(texts)
    return answers


@pytest.mark.long
def test_a_fresh_process_without_nq_gives_the_answers_of_predict(finished_run, pages, tmp_path):
    command("export", model_dir=finished_run / "model", output_dir=tmp_path / "served")
    program = [sys.executable, "-c", SERVE, tmp_path / "served", pages["test"]]
    lines = subprocess.check_output(program, cwd=tmp_path).splitlines()
    for line, one in zip(lines, EvidenceFile(str(finished_run / "evidence.jsonl")), strict=True):
        assert_same(json.loads(line), one.answer)
    with pytest.raises(NqError, match="served: is not empty"):
        command("export", model_dir=finished_run / "model", output_dir=tmp_path / "served")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["second_place", "ninth_place", "first_place"])
def test_real_pages(name, real_data, tmp_path):
    settings = [f"recipes/{name}.gin", "encoders/bert_tiny.gin"]
    model = untrained_folder(tmp_path / "model", settings, ["Hardware.precision='float32'"])
    examples = list(read_examples(Source.of(str(real_data / "nq/dev-10.jsonl"))))
    assert_serves_as_it_predicts(model, examples, tmp_path / "served")


@pytest.mark.parametrize("family", ["bert", "roberta", "albert"])
def test_the_encoder_goes_back_under_its_own_names(family, checkpoints, tmp_path):
    model = untrained_folder(tmp_path / "model", [str(checkpoints[family] / "tiny.gin")])
    command("export", model_dir=model, output_dir=tmp_path / "out", format="safetensors")
    original, exported = (
        safetensors.numpy.load_file(folder / "model.safetensors")
        for folder in (checkpoints[family], tmp_path / "out")
    )
    assert exported.keys() == original.keys()
    for name, array in original.items():
        np.testing.assert_equal(exported[name][: len(array)], array)  # Added tokens add rows.
    params = [f"checkpoint_encoder.weights='{tmp_path / 'out'}'"]
    again = untrained_folder(tmp_path / "again", [str(checkpoints[family] / "tiny.gin")], params)
    np.testing.assert_equal(weights_of(again), weights_of(model))
    if family != "bert":
        with pytest.raises(NqError, match="needs WordPiece"):
            command("export", model_dir=model, output_dir=tmp_path / "served")
        assert sorted(path.name for path in tmp_path.iterdir()) == ["again", "model", "out"]


def test_plain_text_is_one_paragraph_and_what_cannot_be_answered_is_said(tiny, tmp_path):
    import tensorflow as tf

    always = ["Thresholds.long=-99.0", "Thresholds.short=-99.0", "Decider.rules=[@TopLevelRule()]"]
    model = untrained_folder(tmp_path / "model", [tiny], always)
    command("export", model_dir=model, output_dir=tmp_path / "served")
    signatures = tf.saved_model.load(str(tmp_path / "served")).signatures

    def serve(text, question="what", signature="serving_default", **more):
        words = tf.constant(text.split(), tf.string)
        outputs = signatures[signature](question=tf.constant(question), words=words, **more)
        return {name: np.asarray(value).tolist() for name, value in outputs.items()}

    plain, tagged = serve("the fox is red"), serve("<P> the fox is red </P>")
    assert (plain["long_answer"], plain["long_span"]) == (b"the fox is red", [0, 4])
    assert plain["short_span"] == np.clip(np.subtract(tagged["short_span"], 1), 0, 4).tolist()
    assert plain["long_score"] == tagged["long_score"] and not plain["is_question_cut"]
    assert serve("fox", "why " * 13)["is_question_cut"] and serve("")["long_span"] == [-1, -1]
    for depth in range(1, 6):  # Whichever item wins, the answer is the outermost.
        nested = "<Li> fox " * depth + "</Li> " * depth
        assert serve(nested)["long_span"] == [0, 3 * depth]
    with pytest.raises(tf.errors.InvalidArgumentError, match="have tags but no candidate"):
        serve("<p> the fox </p>")
    with pytest.raises(tf.errors.InvalidArgumentError, match="lies outside the words"):
        serve("the fox", signature="with_candidates", candidates=tf.constant([[0, 3]]))
