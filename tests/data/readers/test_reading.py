import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from nq.answers.scoring.predictions import read_gold
from nq.data.documents import limits
from nq.data.example import Annotation, Span
from nq.data.readers import containers, formats, synthetic
from nq.data.readers.reading import Source, map_examples, read_examples
from nq.system.errors import NqError
from tests.builders import page

LINES = [formats.to_kaggle_json(example) for example in synthetic.generate(20, seed=3)]
CLEAN = b"\n".join(LINES) + b"\n"
RECORDS = [json.loads(line) for line in LINES]


def read(path, **options):
    return [formats.to_kaggle_json(e) for e in read_examples(Source.of(str(path), **options))]


def as_lines(records):
    return "\n".join(map(json.dumps, records)).encode()


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("pages.jsonl", content)
    return archive.getvalue()


def original(record):
    record = dict(record)
    words = record.pop("document_text").split(" ")
    return record | {"document_tokens": [{"token": word.replace("_", " ")} for word in words]}


def columns(rows, *names):
    return {name: [row[name] for row in rows] for name in names}


def hugging_face(record):
    tokens, answers = original(record)["document_tokens"], record["annotations"]
    edges = ("start_token", "end_token")
    return {
        "id": str(record["example_id"]),
        "document": {
            "html": "<html>",
            "tokens": columns(tokens, "token") | {"is_html": [False] * len(tokens)},
        },
        "question": {"text": record["question_text"], "tokens": []},
        "long_answer_candidates": columns(record["long_answer_candidates"], *edges, "top_level"),
        "annotations": {
            "id": [str(2**64 - 1)],
            "long_answer": [answer["long_answer"] for answer in answers],
            "short_answers": [columns(answer["short_answers"], *edges) for answer in answers],
            "yes_no_answer": [["NONE", "NO", "YES"].index(a["yes_no_answer"]) - 1 for a in answers],
        },
    }


def parquet(records):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(records)), file, row_group_size=7)
    return file.getvalue()


def with_wrong_index(record):
    answers = [
        a | {"long_answer": a["long_answer"] | {"candidate_index": 99}}
        for a in record["annotations"]
    ]
    return record | {"annotations": answers}


FORMS = {
    "hugging face parquet": parquet(map(hugging_face, RECORDS)),
    "hugging face parquet in a zip": zipped(parquet(map(hugging_face, RECORDS))),
    "hugging face json": as_lines(map(hugging_face, RECORDS)),
    "kaggle parquet": parquet(RECORDS),
    "wrong candidate_index": as_lines(map(with_wrong_index, RECORDS)),
    "joined files with marks": b"".join(b"\xef\xbb\xbf" + line + b"\n" for line in LINES),
    "a field a line": "\n".join(json.dumps(r, separators=(",\n", ":")) for r in RECORDS).encode(),
    "gzip": gzip.compress(CLEAN),
    "zip": zipped(CLEAN),
    "byte-order mark": b"\xef\xbb\xbf" + CLEAN,
    "crlf and blank lines": b"\r\n" + b"\r\n\r\n".join(LINES),
    "array": json.dumps(RECORDS).encode(),
    "pretty array": json.dumps(RECORDS, indent=2).encode(),
    "pretty objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
    "text ids": as_lines(r | {"example_id": str(r["example_id"])} for r in RECORDS),
    "extra fields": as_lines(r | {"note": {"a": ['}"', "{"]}} for r in RECORDS),
    "original format": as_lines(map(original, RECORDS)),
    "repeats": CLEAN + CLEAN,
}


@pytest.mark.parametrize("name", ["pages.jsonl", "dév pages [1].jsonl.gz"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_file_whatever_its_name(form, name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[form])
    assert read(tmp_path / name) == LINES
    (tmp_path / "clean").write_bytes(CLEAN)
    assert read_gold(Source.of(str(tmp_path / name))) == read_gold(Source.of(f"{tmp_path}/clean"))


def test_objects_are_found_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "BLOCK", 7)
    records = [record | {"note": 'a\\"}{'} for record in RECORDS]
    (tmp_path / "pages").write_text(json.dumps(records, indent=1))
    assert read(tmp_path / "pages") == LINES


def changed(**fields):
    return LINES[0] + b"\n" + json.dumps(RECORDS[1] | fields).encode()


BAD = {
    ":2: broken JSON": LINES[0] + b"\n" + LINES[1][:50],
    ":2: .*question_text": changed(question_text=None),
    ":2: .*neither document_text nor": changed(document_text=None),
    ":2: the candidate .* is outside": changed(document_text="short"),
    ":2: the answer 2:900 is outside": changed(
        annotations=[{"long_answer": {"start_token": 2, "end_token": 900}}]
    ),
    ":2: yes_no_answer is 'maybe'": changed(annotations=[{"yes_no_answer": "maybe"}]),
    ":2: .*rounded through a float": changed(example_id=5.65549e18),
    ":2: .*other content at .*:1": changed(example_id=RECORDS[0]["example_id"]),
    "cut off": gzip.compress(CLEAN)[:-30],
    "Parquet is cut off": parquet(RECORDS)[:-30],
    "zip archive that is cut off": zipped(CLEAN)[:-30],
    ":1: the columns .* are not lists of one length": as_lines(
        [
            hugging_face(RECORDS[0])
            | {"long_answer_candidates": {"start_token": [1], "end_token": []}}
        ]
    ),
    ":2: .*start_token": changed(
        long_answer_candidates=[{"start_token": 2**70, "end_token": 1, "top_level": True}]
    ),
    ":2: .*UTF-8": LINES[0] + b"\n" + LINES[1].replace(b"<H1>", b"\xe9"),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "HTML": b"<!DOCTYPE html>",
    "UTF-16": CLEAN.decode().encode("utf-16"),
    "ends inside a record": json.dumps(RECORDS).encode()[:-20],
    "holds no records": b"\n",
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_the_file_and_the_cause(message, tmp_path):
    (tmp_path / "bad.jsonl").write_bytes(BAD[message])
    with pytest.raises(NqError, match=f"bad.jsonl.*{message}"):
        read(tmp_path / "bad.jsonl")


def test_bad_records_can_be_skipped_and_each_is_listed_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(limits, "RECORD_BYTES", 5000)
    unlabelled, clash = RECORDS[5] | {"annotations": []}, RECORDS[0] | {"question_text": "other"}
    bad = [b"{broken", as_lines([unlabelled]), as_lines([clash]), b" x" * 9000]
    (tmp_path / "pages").write_bytes(b"\n".join([LINES[0], *bad, *LINES[1:4]]))
    source = Source.of(str(tmp_path / "pages"), skip_bad_records=True, max_examples=3).labelled()
    assert list(map_examples(source, formats.to_kaggle_json, "")) == LINES[:3]
    assert list(map_examples(source, formats.to_kaggle_json, "", skip=2)) == LINES[2:3]
    notices = sorted(re.findall("Notice: .*", capsys.readouterr().err))
    causes = ["broken JSON", "no annotations", "other content", "over the limit"]
    for line, (notice, cause) in enumerate(zip(notices, causes, strict=True), 2):
        assert notice.startswith(f"Notice: skipped {tmp_path}/pages:{line}: ") and cause in notice
    (tmp_path / "pages").write_bytes(b"{broken")
    for reader in (read_gold, lambda source: list(read_examples(source))):
        with pytest.raises(NqError, match="holds no good record"):
            reader(source)


def test_repeats_get_a_notice_and_one_page_may_have_many_ids(tmp_path, capsys):
    (tmp_path / "pages").write_bytes(as_lines(RECORDS[0] | {"example_id": n} for n in (1, 2, 1)))
    assert len(read(tmp_path / "pages")) == 2
    assert "1 repeated records were counted once" in capsys.readouterr().err


def test_folders_globs_and_what_is_missing(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(LINES[:2]))
    (tmp_path / "b.jsonl").write_bytes(b"\n".join(LINES[2:]))
    assert read(tmp_path) == read(tmp_path / "*.jsonl") == LINES
    with pytest.raises(NqError, match="matches no file"):
        read(tmp_path / "*.gz")
    with pytest.raises(NqError, match="no such file"):
        read(tmp_path / "c.jsonl")


def test_limits_count_distinct_examples_and_read_no_further(tmp_path):
    (tmp_path / "pages").write_bytes(b"\n".join([LINES[0], LINES[0], *LINES[1:3], b"broken"]))
    source = Source.of(str(tmp_path / "pages"), max_examples=3)
    assert read(tmp_path / "pages", max_examples=3) == LINES[:3]
    assert list(map_examples(source, formats.to_kaggle_json, "", skip=2)) == LINES[2:3]


def test_only_the_plain_space_parts_words():
    record = RECORDS[0] | {"document_text": "a\u00a0b  c\u2009d", "long_answer_candidates": []}
    example = formats.parse_example(json.dumps(record | {"annotations": None}).encode())
    assert example.words == ["a\u00a0b", "", "c\u2009d"]
    assert example.annotations is None


def test_the_label_of_several_annotators_needs_two_votes():
    example, long, short = page("<P> a b </P>"), Span(0, 4), (Span(1, 2),)

    def label(*annotations):
        return type(example)(1, "q", example.words, example.candidates, annotations).label

    assert label(Annotation(long, short), Annotation(), Annotation()) == Annotation()
    assert label(Annotation(long, short), Annotation(long), Annotation()) == Annotation(long)
    assert label(Annotation(), Annotation(long, short), Annotation(long, short)).shorts == short


@pytest.mark.parametrize("indent", [None, 2])
def test_squad_becomes_one_paragraph_pages(indent, tmp_path):
    questions = [
        {"id": "a", "question": "How Tall? ", "answers": [{"text": "1,200 m", "answer_start": 17}]},
        {"id": "b", "question": "Why?", "answers": [], "is_impossible": True},
    ]
    article = {
        "title": "Old_Hill",
        "paragraphs": [{"context": "The hill's top: (1,200 m).", "qas": questions}],
    }
    (tmp_path / "squad").write_text(
        json.dumps({"version": "v2.0", "data": [article]}, indent=indent)
    )
    first, second = read_examples(Source.of(str(tmp_path / "squad")))
    assert " ".join(first.words) == "<H1> Old Hill </H1> <P> The hill 's top : ( 1,200 m ) . </P>"
    assert (first.question, first.label) == ("how tall", Annotation(Span(4, 16), (Span(11, 13),)))
    assert second.annotations == (Annotation(),)


def test_the_two_forms_of_real_dev_pages_are_the_same_examples(real_data):
    kaggle = read(real_data / "nq/dev-10.jsonl")
    assert len(kaggle) == 10
    assert read(real_data / "nq/dev-10.original.jsonl.gz") == kaggle


def test_real_squad_answers_keep_their_text(real_data):
    path = Path(real_data / "squad/dev-v2.0-part.json")
    questions = [
        q for a in json.loads(path.read_text())["data"] for p in a["paragraphs"] for q in p["qas"]
    ]
    same = [
        "".join(example.words[slice(*example.annotations[0].shorts[0])])
        == "".join(q["answers"][0]["text"].split())
        for q, example in zip(questions, read_examples(Source.of(str(path))), strict=True)
        if q["answers"]
    ]
    assert sum(same) / len(same) > 0.99  # A few answers end inside a word.


def test_a_byte_order_mark_before_a_blank_line_is_no_record(tmp_path):
    (tmp_path / "joined").write_bytes(b'\xef\xbb\xbf\n{"a": 1}\n' * 2)
    assert [record.line for record in containers.read_records(str(tmp_path / "joined"))] == [2, 4]
