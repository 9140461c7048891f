"""Answers as pandas, `datasets` and labelling tools save them."""

import json

import numpy as np
import pandas
import pytest

from nq.answers.scoring.evaluation import evaluate_files
from nq.answers.scoring.text_scores import read_gold_texts
from nq.data.readers.reading import Source, read_examples
from nq.system.errors import NqError

TEXT = "The weir was raised in 1902.\r\n\r\nIts sluice, with no gate, is Nan's work of late 1902."
SECOND = TEXT.rindex("1902")
ROW = {"id": "a", "question": "When was the weir raised?", "context": TEXT}


@pytest.fixture(params=["csv", "jsonl"])
def source(request, tmp_path):
    """JSON holds the same cells as text, as does a DataFrame that was read from the CSV."""

    def write(*rows):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{request.param}"
        frame = pandas.DataFrame([ROW | row for row in rows]).map(str)
        if request.param == "csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_json(path, orient="records", lines=True)
        return Source.of(str(path))

    return write


def texts(source):
    return list(read_gold_texts(source).values())


def labels(source):
    """Each place that counts as right, with the word before it."""
    (example,) = read_examples(source)
    spans = (span for label in example.annotations for span in label.shorts)
    return [" ".join(example.words[span.start - 1 : span.end]) for span in spans]


BOTH = ["1902", "Nan's work"]


@pytest.mark.parametrize(
    "cell",
    [
        BOTH,
        json.dumps(BOTH),
        np.array(BOTH),
        list(np.array(BOTH)),
        "['1902'\n \"Nan's work\"]",
        [{"text": text} for text in BOTH],
        {"text": BOTH, "answer_start": [-1, -1]},
        {"text": np.array(BOTH), "answer_start": np.array([23, 61], np.int32)},
        {"text": np.array(BOTH, object), "answer_start": [np.int64(23), np.int64(61)]},
    ],
)
@pytest.mark.parametrize("column", ["answer", "answers"])
def test_a_list_that_was_saved_as_text_is_several_answers(source, column, cell):
    assert texts(source({column: cell})) == [tuple(BOTH)]


@pytest.mark.parametrize("cell", ["[1]", "[sic]", "[0, 1]", "[]", "{}", "{'a': 1}", "['a' or b]"])
def test_an_answer_that_only_looks_like_a_list_stays_text(source, cell):
    assert texts(source({"answer": cell})) == [(cell,)]


def test_a_list_that_the_context_holds_stays_text(source):
    row = {"context": "The default is ['a', 'b'].", "answer": "['a', 'b']"}
    assert texts(source(row)) == [("['a', 'b']",)]


@pytest.mark.parametrize("empty", [[], {"text": np.array([], object), "answer_start": []}])
def test_an_empty_list_among_lists_is_no_answer(source, empty):
    assert texts(source({"id": "b", "answers": empty}, {"answers": ["1902"]})) == [(), ("1902",)]


@pytest.mark.parametrize(
    "row",
    [
        {"answer": "1902", "answer_start": SECOND},
        {"answer": "1902", "answer_start": SECOND, "title": "Weirs"},
        {"Answer": "1902", "Answer Start": SECOND},
        {"answer_text": "1902", "answer_start": float(SECOND)},
        {"answers.text": ["1902"], "answers.answer_start": [SECOND]},
        {"answers": {"text": ["1902"], "answer_start": [SECOND]}},
    ],
)
def test_an_offset_chooses_between_places(source, row):
    assert labels(source(row)) == ["late 1902"]


def test_with_its_offset_no_is_a_word(source):
    assert labels(source({"answer": "no", "answer_start": TEXT.index("no")})) == ["with no"]
    (example,) = read_examples(source({"answer": "no", "answer_start": 0}))
    assert example.label.yes_no == "NO"


def test_an_offset_that_is_needed_must_be_right(source):
    with pytest.raises(NqError, match="its answer '1902' is too far from offset 2,"):
        labels(source({"answer": "1902", "answer_start": 2}))


def test_the_fingerprint_changes_only_where_the_labels_do(source):
    def fingerprint(answer, **others):
        return source({"answer": answer, **others}).fingerprint

    assert fingerprint("sluice", answer_start=TEXT.index("sluice")) == fingerprint("sluice")
    assert fingerprint("1902", answer_start="#DIV/0!") == fingerprint("1902")
    assert fingerprint("1902", answer_start=SECOND) != fingerprint("1902")
    assert fingerprint("1902", answer_start=SECOND) != fingerprint("1902", answer_start=23)
    listed = source({"answers": ["1902"]})
    assert listed.fingerprint != listed.bytes_fingerprint


def test_true_and_false_score_as_yes_and_no(source, tmp_path):
    rows = [{"id": key, "question": "Is it?", "answer": key.upper()} for key in ("true", "false")]
    gold, given = source(*rows), tmp_path / "given.json"
    given.write_text('{"true": "yes", "false": "no"}')
    assert evaluate_files(gold, [str(given)])["exact-match"] == 1


SPAN = {"start": SECOND, "end": SECOND + 4, "text": "1902", "labels": ["Answer"]}
TASK = {"text": TEXT, "question": ROW["question"]}


def test_label_studio_s_short_export_is_read(tmp_path):
    (path := tmp_path / "q.json").write_text(json.dumps([{"id": 1, **TASK, "answer": [SPAN]}]))
    assert labels(Source.of(str(path))) == ["late 1902"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"id": 1, "data": TASK, "annotations": [{"result": [{"value": SPAN}]}]}, "JSON-MIN"),
        ({"_id": "a", "question": "When?", "context": [["Weir", [TEXT]]]}, "HotpotQA"),
        ({"question": "When?", "context": {"title": []}, "supporting_facts": {}}, "HotpotQA"),
    ],
)
def test_other_exports_are_refused_by_name(tmp_path, record, message):
    (path := tmp_path / "q.json").write_text(json.dumps([record]))
    (given := tmp_path / "given.json").write_text('{"a": "1902"}')
    with pytest.raises(NqError, match=message):
        evaluate_files(Source.of(str(path)), [str(given)])
