"""Questions from a list of dicts or a DataFrame are those of the file that holds the same rows."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nq import api
from nq.api import Reading
from nq.data.readers.reading import raw_records, read_examples
from nq.system import checksums
from tests.pipeline.test_own_questions import write_questions

pytestmark = pytest.mark.eager

TABLE = """id,question,document,context,answer
1,When was it built?,pages/mill.html,,1850
2,Who owns it?,pages/mill.html,,
3,How many sails has it?,,It has 4 sails.,4
"""
FORMS = {
    "as read": lambda frame: frame,  # The answers are floats, and the blanks NaN.
    "dicts": lambda frame: frame.to_dict("records"),
    "a generator of NumPy's values": lambda frame: (dict(row) for _, row in frame.iterrows()),
    "nullable columns": lambda frame: frame.convert_dtypes(),
    "pandas' NA": lambda frame: [dict(row) for _, row in frame.convert_dtypes().iterrows()],
    "indexed by id": lambda frame: frame.set_index("id"),
    "indexed by a copy of id": lambda frame: frame.set_index("id", drop=False),
    "empty rows": lambda frame: frame.reindex([7, 0, 8, 1, 2]),
    "blank rows": lambda frame: [{"question": " ", "answer": ""}, *frame.to_dict("records")],
    "capitals": lambda frame: frame.rename(columns=str.title),
    "paths": lambda frame: frame.assign(document=[Path("pages/mill.html")] * 2 + [None]),
    "arrays": lambda frame: frame.assign(answer=[np.array(["1850"]), [], ("4",)]),
    "other columns": lambda frame: frame.assign(day=pd.Timestamp(0), share=pd.Interval(0, 1)),
}


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pages").mkdir()
    Path("pages/mill.html").write_text("<p>It was built in 1850.")
    Path("questions.csv").write_text(TABLE)
    return pd.read_csv(io.StringIO(TABLE))


def read(given, **reading):
    source = Reading(**reading).source("train", given)
    examples = [
        (one.example_id, one.question, list(one.words), one.annotations)
        for one in read_examples(source)
    ]
    return examples, source.fingerprint


@pytest.mark.parametrize("form", FORMS)
def test_rows_read_as_their_file_does(form, frame):
    assert read(FORMS[form](frame)) == read("questions.csv")


def test_nq_records_may_be_dicts_too(pages, monkeypatch):
    rows = [json.loads(line) for line in Path(pages["dev"]).read_text().splitlines()]
    assert read(rows)[0] == read(pages["dev"])[0]
    source = Reading().source("dev", rows)
    record = next(raw_records(source, ""))
    assert len(pickle.dumps(record)) < 2 * len(record.text)  # as it goes to a worker
    monkeypatch.setattr(checksums, "_SMALL", 0)  # A large file is known by its place on disk.
    assert read(rows)[1] == source.fingerprint != read(rows[1:])[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame[:0], "<train>: holds no question"),
        (lambda frame: frame.assign(question=["a", None, "c"]), "<train>:2: has no question"),
        (lambda frame: frame[["question", "answer"]], "<train>:1: .*neither a document nor"),
        (lambda frame: frame.rename(columns={"question": "q"}), "<train>:1: needs .*question.* q,"),
        (lambda frame: frame.assign(document="gone.html")[:1], "<train>:1: .*gone.html is not a"),
        (lambda frame: frame[["question", "answer", "answer"]], "two columns named answer"),
        (lambda frame: frame.values.tolist(), "<train>:1: is a list, but each row must be a dict"),
        (
            lambda frame: frame.assign(answer=object()),
            "<train>:1: `answer` cannot be read: .* object",
        ),
        (lambda frame: [{"question": "\ud800"}], "<train>:1: `question` cannot be read"),
        (lambda frame: frame.to_dict("list"), "<train>:1: `question` is a list"),
    ],
)
def test_bad_rows_are_named(change, message, frame):
    with pytest.raises(api.NqError, match=message):
        read(change(frame))


def test_bad_rows_can_be_skipped(frame, capsys):
    examples, _ = read(frame.assign(question=["a", None, "c"]), skip_bad_records=True)
    assert len(examples) == 2 and "skipped <train>:2" in capsys.readouterr().err


@pytest.mark.long
def test_a_model_trained_on_a_frame_is_the_one_of_its_file(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_questions("train.csv", range(1800, 1860))
    write_questions("test.csv", range(1860, 1865))
    train, test = pd.read_csv("train.csv"), pd.read_csv("test.csv").to_dict("records")
    settings = {"EPOCHS": 12, "Decider.metric": "exact_match"}
    given = {"holdout": 0.2, "gin_file": tiny, "gin_param": settings}
    result = api.run("run", train=train, test=test, **given)
    assert result.scores["exact-match"] == 5 / 6
    assert result.test.answers[0][:3] == ("mill-1860", "When was it built?", "1860 (of brick)")
    table = pd.read_csv("run/answers.csv", keep_default_na=False)
    assert list(pd.DataFrame(result.test.answers).answer) == list(table.answer)

    capsys.readouterr()
    again = api.run("run", train="train.csv", test="test.csv", **given)
    assert "is trained already" in capsys.readouterr().out
    assert (again.scores, again.test.answers) == (result.scores, result.test.answers)
