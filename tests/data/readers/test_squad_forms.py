"""SQuAD and its relatives: each form, and offsets that miss."""

import copy
import json

import pandas
import pytest

from nq.answers.scoring.text_scores import read_gold_texts
from nq.data.readers.reading import Source, read_examples
from nq.system import checksums
from nq.system.errors import NqError

CONTEXT = "Far Mill is old.\n\nIt was built in 1850 by the guild."
START = CONTEXT.index("1850")
ASKED = {"id": "built", "question": "When?", "answers": [{"text": "1850", "answer_start": START}]}
FLAT = ASKED | {"context": CONTEXT, "answers": {"text": ["1850"], "answer_start": [START]}}
DETECTED = [{"text": "1850", "char_spans": [[START, START + 3]]}]
MRQA = {"qid": "built", "question": "When?", "answers": ["1850"], "detected_answers": DETECTED}


def nested(*questions, context=CONTEXT):
    return {"data": [{"paragraphs": [{"context": context, "qas": list(questions)}]}]}


def lines(*records):
    return "\n".join(map(json.dumps, records)).encode()


@pytest.fixture
def source(tmp_path):
    def write(content, **options):
        (tmp_path / "in").write_bytes(content if isinstance(content, bytes) else lines(content))
        return Source.of(str(tmp_path / "in"), **options)

    return write


def answer(example):
    return " ".join(example.words[slice(*example.label.shorts[0])])


EXPORTED = {"answer_id": 5, "text": "1850", "answer_start": str(START), "answer_category": None}
FORMS = {
    "squad": nested(ASKED),
    "data last": {"info": {"tool": ["a"]}, **nested(ASKED)},
    "articles alone": json.dumps(nested(ASKED)["data"], indent=1).encode(),
    "an annotation tool's": {
        "data": [{"title": None, **nested(ASKED | {"answers": [EXPORTED]})["data"][0]}]
    },
    "no offset": nested(ASKED | {"answers": [{"text": "1850"}]}),
    "an offset of -1": nested(ASKED | {"answers": [{"text": "1850", "answer_start": -1}]}),
    "flat": FLAT,
    "flat, under data": {"version": "1", "data": [FLAT]},
    "parquet": pandas.DataFrame([FLAT]).to_parquet(),
    "mrqa": lines({"header": {"dataset": "Mills"}}, {"context": CONTEXT, "qas": [MRQA]}),
    "mrqa, flat": {"qid": "built", "question": "When?", "context": CONTEXT, "answers": ["1850"]},
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_page(name, source):
    (one,) = read_examples(source(FORMS[name]))
    assert " ".join(one.words) == (
        "<H1> </H1> <P> Far Mill is old . </P> <P> It was built in 1850 by the guild . </P>"
    )
    assert (one.example_id.text, one.label.long, answer(one)) == ("built", (9, 20), "1850")
    assert read_gold_texts(source(FORMS[name])) == {one.example_id: ("1850",)}


def test_no_answers_none_and_yes(source):
    questions = [
        {"id": 1, "question": "When?"},
        {"id": 2, "question": "Who?", "is_impossible": True},
        {"id": 3, "question": "Why?", "answers": [{"text": "", "answer_start": -1}]},
        {"id": 4, "question": "Old?", "answers": [{"text": "old", "answer_category": "YES"}]},
    ]
    unknown, *others = read_examples(source(nested(*questions)))
    assert unknown.annotations is None
    assert [one.label.answer_type.name for one in others] == ["NONE", "NONE", "YES"]


def test_mrqas_markers_are_no_words_and_its_listed_answers_are_scored(source):
    context = "[DOC] [TLE] Mill [PAR] <P> Of The Guild . </P>"
    detected = [{"text": "the guild", "char_spans": [[30, 38]]}]
    asked = MRQA | {"answers": ["the guild", "guildsmen"], "detected_answers": detected}
    questions = source({"context": context, "qas": [asked]})
    (one,) = read_examples(questions)
    assert " ".join(one.words[2:]) == "<P> Mill </P> <P> Of The Guild . </P>"
    assert answer(one) == "The Guild" and len(one.annotations) == 1
    assert [*read_gold_texts(questions).values()] == [("the guild", "guildsmen")]


def at(start, text="1850", context=CONTEXT):
    return nested(ASKED | {"answers": [{"text": text, "answer_start": start}]}, context=context)


@pytest.mark.parametrize(
    "content",
    [
        *(at(START + shift) for shift in (-10, -3, -1, 1, 3, 10)),
        at(3, context="A 18500, 1850"),
        at(43, context="🦊" * 20 + "in 1850"),  # as JavaScript counts
        at(43, context="é" * 20 + "in 1850"),  # in bytes
        at(43, context="a\r\n" * 20 + "in 1850"),  # as a browser's text box counts
    ],
)
def test_a_near_miss_is_mended_and_counted(content, source, capsys):
    shifted = source(content)
    assert list(map(answer, read_examples(shifted))) == ["1850"]
    assert "1 answer offset(s) missed their text, and were mended" in capsys.readouterr().err
    assert shifted.fingerprint != checksums.content_fingerprint(shifted.paths)


def test_a_sound_file_keeps_its_fingerprint_and_gets_no_notice(source, capsys):
    sound = source(nested(ASKED))
    assert len(list(read_examples(sound))) == 1 and not capsys.readouterr().err
    assert sound.fingerprint == checksums.content_fingerprint(sound.paths)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (at(42, "the crown"), "'the crown' is not in its text, nor at offset 42, .* 'the guild'"),
        (at(0), "'1850' is too far from offset 0"),
        (at(62, "no", CONTEXT + " I do know it."), "'no' is too far from offset 62"),
        (at(900), "is outside its paragraph"),
    ],
)
def test_any_other_miss_is_a_bad_record(content, message, source):
    with pytest.raises(NqError, match=f"in:1: question built: its answer {message}"):
        list(read_examples(source(content)))
    with_another = copy.deepcopy(content)
    with_another["data"][0]["paragraphs"][0]["qas"].append(ASKED | {"id": "good"})
    kept = read_examples(source(with_another, skip_bad_records=True))
    assert [one.example_id.text for one in kept] == ["good"]


def test_a_paragraph_with_no_context_is_one_bad_record(source, capsys):
    content = nested(ASKED)
    content["data"][0]["paragraphs"].append({"context": None, "qas": []})
    assert len(list(read_examples(source(content, skip_bad_records=True)))) == 1
    assert "in:1: paragraph 2: Expected `str`, got `null`" in capsys.readouterr().err


def test_an_answer_across_a_blank_line_keeps_its_longest_part(source, capsys):
    (one,) = read_examples(source(at(12, "old.\n\nIt was built")))
    assert answer(one) == "It was built" and one.label.long.contains(one.label.shorts[0])
    assert "1 answer(s) cross a blank line" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"question": {"0": "when"}, "context": {"0": "a"}}, 'give pandas orient="records"'),
        ({"example_id": 1, "document_plaintext": "a", "annotations": []}, "is TyDi QA"),
    ],
)
def test_what_has_no_usable_page_is_refused_by_name(record, message, source):
    with pytest.raises(NqError, match=f"in:1: .*{message}"):
        list(read_examples(source(record, skip_bad_records=True)))


@pytest.mark.parametrize("answer", ["1850년", "벽돌", "마을 조합"])
def test_a_korean_label_leaves_out_its_particle(tmp_path, answer):
    context = "방앗간은 1850년에 벽돌로 지었고, 마을 조합이 운영한다."
    given = [{"text": answer, "answer_start": context.index(answer)}]
    paragraph = {"context": context, "qas": [{"id": "1", "question": "언제?", "answers": given}]}
    (tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    (tmp_path / "a.csv").write_text(f'id,question,context,answer\n1,언제?,"{context}",{answer}\n')
    for name in ("a.json", "a.csv"):
        (example,) = read_examples(Source.of(str(tmp_path / name)))
        assert "".join(example.words[slice(*example.label.shorts[0])]) == answer.replace(" ", "")
