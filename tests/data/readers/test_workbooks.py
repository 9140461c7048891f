"""Questions and answers in an Excel workbook."""

import gzip
from pathlib import Path

import pytest

from nq.answers.scoring.evaluation import evaluate_files
from nq.answers.scoring.predictions import read_predictions
from nq.data.readers.question_lists import read_questions
from nq.data.readers.reading import Source, raw_records, read_examples
from nq.system.errors import NqError
from tests.data.workbooks import new_workbook, saved

TEXT = "The weir was raised in 1902, by 15%. It is of stone."
HEADER = ["ID", "Question", "Context", "Answer"]
ROWS = [[1, "When?", TEXT, 1902], [2, "Is it of stone?", TEXT, True], [3, "Who?", TEXT]]
CSV = f"""id,question,context,answer
1,When?,"{TEXT}",1902
2,Is it of stone?,"{TEXT}",TRUE
3,Who?,"{TEXT}",
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("q.csv").write_text(CSV)


def write(name="q.xlsx", **sheets):
    Path(name).write_bytes(saved(new_workbook(**sheets)))
    return name


def merged():
    book = new_workbook(Asked=[HEADER, *ROWS])
    book["Asked"].merge_cells("C2:C4")
    return saved(book)


def with_hidden_draft():
    book = new_workbook(Asked=[HEADER, *ROWS], Draft=[HEADER, [9, "Why?", TEXT]])
    book["Draft"].sheet_state = "hidden"
    return saved(book)


INDENTED = [["Weirs"], [], *([None, *row] for row in [HEADER, *ROWS]), [], ["a note"]]
SAVED = {
    "plain": lambda: saved(new_workbook(Asked=[HEADER, *ROWS])),
    "title and margin": lambda: saved(new_workbook(Asked=INDENTED)),
    "second sheet": lambda: saved(new_workbook(About=[["Ask"]], Asked=[HEADER, *ROWS])),
    "two sheets": lambda: saved(new_workbook(A=[HEADER, ROWS[0]], B=[HEADER, *ROWS[1:]])),
    "gzip": lambda: gzip.compress(saved(new_workbook(Asked=[HEADER, *ROWS]))),
    "merged context": merged,
    "hidden sheet": with_hidden_draft,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_workbook_is_the_same_input_as_its_csv(name):
    Path("q.xlsx").write_bytes(SAVED[name]())
    sources = Source.of("q.csv"), Source.of("q.xlsx")
    expected, found = ([record.text for record in raw_records(source, "")] for source in sources)
    assert len(found) == 3 and found == expected
    assert sources[0].fingerprint == sources[1].fingerprint


def test_a_percentage_is_found_as_it_is_shown():
    book = new_workbook(Asked=[HEADER, [1, "By how much?", TEXT, 0.15]])
    book["Asked"]["D2"].number_format = "0%"
    book.save("q.xlsx")
    (example,) = read_examples(Source.of("q.xlsx"))
    assert example.words[slice(*example.label.shorts[0])] == ["15", "%"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [HEADER, [1, "When?", "two\nlines"], [], [2, None, TEXT]],
            r"\[Asked\]:4: has no question",
        ),
        ([["Weirs"], ["query", "context"]], r"\[Asked\]:2: needs a header .* has query, context"),
        ([[*HEADER, "answer"]], r"\[Asked\]:1: has two columns named answer"),
        (ROWS, ": needs a header .* in a sheet that is not hidden"),
    ],
)
def test_an_error_names_the_sheet_and_row(rows, message):
    with pytest.raises(NqError, match=f"^q.xlsx{message}"):
        list(read_examples(Source.of(write(Asked=rows))))


def test_bare_questions_come_from_a_column():
    path = write(Asked=[["Question", "ID"], ["When?", 7], [], ["Who?"]])
    assert read_questions(path) == [("When?", "7"), ("Who?", None)]
    with pytest.raises(NqError, match="needs a header with the column question"):
        read_questions(write(Asked=[["When?"]]))


def test_answers_in_a_workbook_are_scored():
    answers = write("a.xlsx", Given=[["id", "answer"], [1, 1902], [2, "no"], [3]])
    figures = evaluate_files(Source.of(write(Asked=[HEADER, *ROWS])), [answers])
    assert figures["exact-match"] == pytest.approx(2 / 3)
    with pytest.raises(NqError, match=r"is an Excel workbook, .* save answers by position as CSV"):
        read_predictions(answers)
