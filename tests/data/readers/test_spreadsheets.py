"""Questions in a table, as people save one."""

import csv
import gzip
import io
import json
import re
from pathlib import Path

import pandas
import pytest

from nq.answers.scoring.predictions import read_gold
from nq.data.example import Annotation
from nq.data.readers.reading import Source, raw_records, read_examples
from nq.system.errors import NqError
from tests.builders import command

PAGE = """<h1>Far Mill</h1><p>The mill was built in 1850, by the "Café" Guild; it is of brick.</p>
<table><tr><th>Part<th>Made of<tr><td>Wheel<td>elm<tr><td>Shaft<td>oak</table>"""
HEADER = ["id", "question", "document", "answer"]
ROWS = [
    ["007", "When was it built?", "pages/far.html", "1850"],
    ["by", "Who built it, then?", "pages/far.html", 'the "Café" Guild'],
    ["wheel", "What is the wheel made of?", "pages/far.html", "Elm"],
    ["brick", "Is it of brick?", "pages/far.html", "Yes"],
    ["owner", "Who owns it?", "pages/far.html", ""],
    ["007", "When was it built?", "pages/far.html", "in 1850"],
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "data/pages").mkdir(parents=True)
    (tmp_path / "data/pages/far.html").write_text(PAGE)
    monkeypatch.chdir(tmp_path)


def table(rows=ROWS, header=HEADER, **options):
    csv.writer(text := io.StringIO(), **options).writerows([header, *rows])
    return text.getvalue()


def source(content, name="q.csv", **options):
    Path("data", name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Source.of(f"data/{name}", **options)


def said(example):
    label = example.label
    shorts = [" ".join(example.words[slice(*span)]) for span in label.shorts]
    return example.example_id.text, label.long and example.words[label.long.start], shorts


def test_rows_become_labelled_pages(capsys):
    examples = list(read_examples(source(table())))
    assert list(map(said, examples)) == [
        ("007", "<P>", ["1850"]),
        ("by", "<P>", ["the `` Café '' Guild"]),
        ("wheel", "<Tr>", ["elm"]),
        ("brick", "<P>", []),
        ("owner", None, []),
    ]
    built, _, wheel, brick, owner = examples
    assert built.question == "when was it built" and len(built.annotations) == 2
    assert [wheel.words[one.long.start] for one in wheel.annotations] == ["<Tr>", "<Table>"]
    assert brick.label.yes_no == "YES" and owner.annotations == (Annotation(),)
    assert re.search(
        "3 found exactly; 1 found loosely; 0 ambiguous .*; 0 absent; 1 yes or no; 1 blank",
        capsys.readouterr().err,
    )


DICTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAVED = {
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "old mac": table(lineterminator="\r"),
    "letter case": table(header=["ID", " Question", "DOCUMENT ", "Answer"]),
    "byte-order mark": table().encode("utf-8-sig"),
    "unicode text": table(delimiter="\t").encode("utf-16"),
    "windows-1252": table().encode("windows-1252"),
    "empty rows": table([[], *ROWS[:2], ["", "", "", ""], [" "], *ROWS[2:], []]),
    "title": '"Mills, a question set",,,\r\n[draft]\r\n,,,\r\n' + table(),
    "separator line": "sep=;\n" + table(delimiter=";"),
    "extra columns": table([["", *r, "a\nb", "x"] for r in ROWS], ["", *HEADER, "notes", "title"]),
    "line break in the header": table(header=[*HEADER, "Notes\n(ours)"]),
    "plural": table(header=[*HEADER[:3], "Answers"]),
    "other order": table([row[::-1] for row in ROWS], HEADER[::-1]),
    "joined files": table(ROWS[:3]) + table(ROWS[3:]),
    "merged cells": table([*ROWS[:-1], ["007", "", "", "in 1850"]]),
    "short rows": table([row if row[3] else row[:3] for row in ROWS]),
    "spaces": table([[f" {cell} " for cell in row] for row in ROWS]),
    "windows paths": table().replace("pages/", ".\\pages\\"),
    "gzip": gzip.compress(table().encode()),
    "json lines": "\n".join(map(json.dumps, DICTS)),
    "json array": json.dumps([{k.title(): v or None for k, v in d.items()} for d in DICTS]),
    "parquet": pandas.DataFrame(DICTS).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_is_saved_it_is_the_same_input(name):
    clean, saved = source(table()), source(SAVED[name], "saved")
    expected, found = ([one.text for one in raw_records(each, "")] for each in (clean, saved))
    assert found == expected
    assert saved.fingerprint == clean.fingerprint


def test_the_records_are_the_same_until_a_document_changes(tiny, capsys):
    def records(content, folder):
        command("create_tfrecords", input=source(content), output_dir=folder, gin_file=tiny)
        return {path.name: path.read_bytes() for path in Path(folder).glob("*.*")}

    clean = records(table(), "clean")
    assert records(SAVED["unicode text"], "other") == clean == records(SAVED["title"], "clean")
    assert capsys.readouterr().out.count("are up to date") == 1
    Path("data/pages/far.html").write_text("<p>New. " + PAGE)
    assert records(table(), "clean").keys() & clean.keys() == {"manifest.json"}


def test_an_absent_answer_is_listed_and_is_never_taken_for_no_answer(capsys):
    rows = [
        ["a", "Who?", "pages/far.html", "the king"],
        ["b", "Name?", "pages/far.html", "Far Mill"],
    ]
    questions = source(table([*rows, ROWS[0], ROWS[1]]))
    assert [said(one)[0] for one in read_examples(questions.labelled())] == ["007", "by"]
    assert [one.annotations for one in read_examples(questions)][:2] == [None, None]
    assert [key.text for key in read_gold(questions)] == ["007", "by"]
    first, second, summary = re.findall("Notice: .*", capsys.readouterr().err)
    assert "q.csv:2: question a: the answer 'the king' is absent from pages/far.html" in first
    assert "q.csv:3: question b: the answer 'Far Mill' is only in a heading of" in second
    assert "; 2 absent;" in summary
    first_three = Source.of("data/q.csv", max_examples=3)
    assert len(list(read_examples(first_three.labelled()))) == len(read_gold(first_three)) == 1


def test_a_context_needs_no_file_no_id_and_no_answer():
    text = (
        'question,context\nWhen?,"It is old.\r\n\r\nIt was built\nin 1850."\nWhy?,No one knows.\n'
    )
    when, why = read_examples(source(text))
    assert " ".join(when.words) == "<P> It is old . </P> <P> It was built in 1850 . </P>"
    assert when.annotations is None and when.example_id != why.example_id
    moved = source("question,context\nWhy?,No\u00a0one knows.\n", "moved.csv")
    assert next(read_examples(moved)).example_id == why.example_id
    with pytest.raises(NqError, match=r"q\.csv:2: has no `answer`"):
        list(read_examples(source(text).labelled()))


def test_tsv_needs_no_quoting():
    (one,) = read_examples(source('question\tcontext\tanswer\n"Far" is what?\tA mill.\tmill\n'))
    assert one.question == '"far" is what'
    text = 'question\tcontext\tanswer\nWho?\t"Far is old\tFar\nHow tall?\tIt is 6"\t6\n'
    assert [said(one)[2] for one in read_examples(source(text))] == [["Far"], ["6"]]


GOOD = "id,question,document,answer\na,When?,pages/far.html,1850\n"
BAD_ROWS = {
    "b,When, then?,pages/far.html,1850": "has 5 cells, but the header has 4",
    "b,,pages/far.html,1850": "has no question",
    "b,When?,,1850": "has neither a document nor a context",
    "b,When?,pages/low.html,1850": "question b: its document data/pages/low.html is not a file",
    "b,When?,https://example.org/a,1850": "is a web address; save the page",
    "a,Who?,pages/far.html,1850": "the id a has another question or document at data/q.csv:2",
    "a,When?,pages/far.html,": "the id a has both an answer and a blank",
    "\x1b[2J,When?,pages/far.html,": "holds a control character",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_is_named_or_skipped(row, capsys):
    with pytest.raises(NqError, match=f"^data/q.csv:3: .*{BAD_ROWS[row]}"):
        list(read_examples(source(GOOD + row)))
    assert len(list(read_examples(source(GOOD + row, skip_bad_records=True)))) == 1
    assert "skipped data/q.csv:3: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\nquery;document\nWhen?;a", ":2: needs a header .* but has query, document"),
        ("When?,pages/far.html,1850", ":1: needs a header with the columns question and"),
        ("question,document,answer,Answer\n", ":1: has two columns named answer"),
        (GOOD + 'b,"When?,pages/far.html,1850\nc,Who?,a,b\n', ":3: a quote is not closed"),
        ("question,document,context\nWhen?,a,b", ":2: has both a document and a context"),
        ("question,document\n", ": holds no records"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(content, message):
    with pytest.raises(NqError, match=f"^data/q.csv{message}"):
        list(read_examples(source(content)))


@pytest.mark.long
def test_real_answers_are_found_in_their_pages(real_data):
    examples = list(read_examples(Source.of(str(real_data / "documents/test.csv"))))
    assert len(examples) == 217
    assert sum(bool(one.annotations) for one in examples) >= 0.98 * len(examples)


def test_a_stray_byte_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "q.csv").write_bytes(
        "question,context\nWho?,José did.\nWhy?,It".encode() + b"\x92s old."
    )
    with pytest.raises(NqError, match=r"q.csv:3: the byte 0x92 is not UTF-8"):
        list(read_examples(Source.of(str(path))))


def test_true_and_false_are_trained_on_as_yes_and_no(tmp_path):
    (path := tmp_path / "q.csv").write_text(
        "question,context,answer\nIs it red?,It is red.,TRUE\nIs it blue?,It is red.,FALSE\n"
        "What is the default?,It is true.,TRUE\n"
    )
    labels = [one.label for one in read_examples(Source.of(str(path)))]
    assert [(one.yes_no, len(one.shorts)) for one in labels] == [("YES", 0), ("NO", 0), ("NONE", 1)]
