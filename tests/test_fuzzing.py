"""The first cases of each fuzzer, and the faults that longer runs have found."""

import json

import pytest

from nq.answers.evidence import EvidenceFile, encode
from nq.answers.scoring.predictions import read_predictions
from nq.data.readers.reading import Source, read_examples
from nq.system.errors import NqError
from tests import fuzzing
from tests.builders import evidence, short_evidence


@pytest.mark.long
@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_generated_input_is_read_soundly_or_refused_by_name(target, tmp_path):
    accepted = [fuzzing.run_case(target, seed, tmp_path) for seed in range(400)]
    assert 40 < sum(accepted) < 360


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input"


@pytest.mark.parametrize("ending", ["", ",\n"])
def test_an_array_that_is_cut_between_records(ending, path):
    path.write_text(json.dumps(fuzzing.PAGES).removesuffix("]") + ending)
    with pytest.raises(NqError, match="input:1: broken JSON: the file ends inside its array"):
        list(read_examples(Source.of(str(path))))


def test_parquet_with_a_name_that_is_not_utf8(path):
    path.write_bytes(fuzzing.parquet(fuzzing.PAGES).replace(b"question_text", b"question_t\xcfxt"))
    with pytest.raises(NqError, match="input:1: the Parquet is cut off or damaged"):
        list(read_examples(Source.of(str(path))))


@pytest.mark.parametrize(
    "content",
    [
        fuzzing.zipped(b"{}").replace(b"PK\1\2\x14\3\x14", b"PK\1\2\x14\3\xf2"),
        b"\x28\xb5\x2f\xfd" + b"\xff" * 20,
    ],
    ids=["a zip's version", "zstd"],
)
def test_containers_with_errors_of_their_own(content, path):
    path.write_bytes(content)
    with pytest.raises(NqError, match="input:1: the file is cut off or damaged"):
        list(read_examples(Source.of(str(path))))


def test_scores_and_thresholds_that_are_not_finite(path):
    one = {"example_id": 1, "long_answer_score": "-inf"}
    path.write_text(json.dumps([one]))
    assert json.dumps(read_predictions(str(path)).by_id[1].long_score, allow_nan=False)
    path.write_text(json.dumps({"predictions": [one], "score_threshold": "nan"}))
    with pytest.raises(NqError, match="score_threshold of NaN"):
        read_predictions(str(path))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shorts": [short_evidence(12, 8, 1.0)]}, "the span 12:8 is empty, reversed"),
        ({"shorts": [short_evidence(1, 2, 1e308)]}, "is damaged.*Expected `float` <= 1e"),
        ({"read": [(0, 10**12)]}, "`read` is not ranges"),
        ({"example_id": "one"}, "the id 'one' is not a whole number"),
    ],
)
def test_evidence_that_no_page_can_give(fields, message, path):
    path.write_bytes(encode(evidence()) + encode(evidence(**fields)))
    with pytest.raises(NqError, match=f"input:2: {message}"):
        EvidenceFile(str(path)).by_id()
