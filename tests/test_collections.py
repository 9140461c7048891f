"""Questions over a collection, and over retrieved passages, through the commands."""

import dataclasses
import json
import shutil

import pytest

import nq
from nq import api
from nq.answers import outputs
from nq.answers.decide import Decider
from nq.answers.evidence import (
    Evidence,
    EvidenceFile,
    LongEvidence,
    ShortEvidence,
    candidate_of,
    question_fields,
)
from nq.data.example import Span
from nq.data.readers.reading import Source, read_examples
from nq.reporting.report import report_contents
from nq.system.errors import NqError
from tests.builders import command, own_data, untrained_folder
from tests.tiny_checkpoints import write_ranker

PAGES = {
    "mills/far.md": "# Far Mill\n\nThe mill was built in 1850 by Ann.\n\nIts sails are of larch.",
    "mills/near.md": "# Near Mill\n\nThe mill was built in 1850 too.",
    "owl.md": "# Owl\n\nAn owl hunts at night.",
}
ROWS = [
    {"id": "built", "question": "When was Far Mill built?", "answer": "1850"},
    {"id": "sails", "question": "What are the mill's sails of?", "answer": "larch"},
    {"id": "who", "question": "Who built the mill?", "answer": "Ann"},
    {"id": "owl", "question": "When does an owl hunt?", "answer": "at night"},
    {"id": "lost", "question": "What does the owl live in?", "answer": "larch"},
    {"id": "none", "question": "Xylophones?", "answer": ""},
]


@pytest.fixture
def root(tmp_path):
    for name, text in PAGES.items():
        (tmp_path / "pages" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pages" / name).write_text(text)
    return tmp_path


def saved(path, rows):
    if path.suffix == ".csv":
        lines = [",".join(rows[0]), *(",".join(row.values()) for row in rows)]
    else:
        lines = map(json.dumps, rows)
    path.write_text("\n".join(lines) + "\n")
    return str(path)


def with_pages(**more):
    pages = ["mills/far.md", "far.md", "pages/mills/far.md", "owl.md", "mills/far.md", ""]
    return [row | {"page": page} | more for row, page in zip(ROWS, pages, strict=True)]


def answered(source, folder, chosen):
    """Writes a prediction that gives each id the last place of some words, with a score."""
    found = []
    for example in read_examples(source):
        longs = shorts = ()
        if choice := chosen.get(example.example_id.text):
            words, sought = list(example.words), choice[0].split()
            start = max(n for n in range(len(words)) if words[n : n + len(sought)] == sought)
            span = Span(start, start + len(sought))
            around = candidate_of(example, example.candidates.around(span)[0])
            longs = (LongEvidence(candidate=around, score=choice[1], logit=0, probability=0),)
            shorts = (
                ShortEvidence(spans=(span,), within=(around,), score=choice[1], probability=0),
            )
        found.append(
            Evidence(**question_fields(example), read=((0, 9),), longs=longs, shorts=shorts)
        )
    outputs.write_outputs(str(folder), found, Decider(), source)
    return folder


CHOSEN = {
    "built": ("too", 1),
    "sails": ("larch", 1),
    "who": ("by", 1),
    "owl": ("at night", -1),
    "lost": ("night", 1),
}


@pytest.mark.parametrize("document", ["pages", "pages/**/*.md", None])
def test_scores_say_where_each_answer_was_lost(document, root):
    rows = with_pages(document=document) if document else with_pages()
    gold, flag = saved(root / "q.csv", rows), {} if document else {"collection": [f"{root}/pages"]}
    source = Source.of(gold, collection=tuple(flag.get("collection", ())))
    scores = api.evaluate(gold, folder := answered(source, root / "out", CHOSEN), **flag)
    kinds = ("in-retrieval", "in-ranking", "in-reading", "at-threshold")
    assert [scores[name] for name in ("right", *(f"lost-{kind}" for kind in kinds))] == [0.2] * 5
    pages = [scores[name] for name in ("right-page", "wrong-page", "withheld-right-page")]
    assert pages == [0.4, 0.4, 0.2] and scores["exact-match"] == 2 / 6
    assert scores["top-1-accuracy"] == 0.6
    assert scores["long-f1"] == 2 * 2 / (4 + 5)  # A lost answer counts as missed.
    assert "lost in ranking" in str(scores)
    table = (folder / "answers.csv").read_text()
    assert "larch,Its sails are of larch.,mills/far.md" in table and "hunt?,,,," in table
    report = {
        q["id"]: q for q in report_contents(source, [f"{folder}/evidence.jsonl"])["questions"]
    }
    assert report["lost"]["runs"][0]["verdict"] == "lost in retrieval"
    assert [shown["page"] for shown in report["built"]["excerpts"]] == list(PAGES)[:2]
    (root / "pages/owl.md").write_text("An owl hunts by day, and lives in a barn.")
    with pytest.raises(NqError, match="passages have changed"):
        api.evaluate(gold, folder, **flag)


def test_with_a_collection_a_document_is_the_page_that_answers(root):
    gold = saved(root / "q.csv", [ROWS[0] | {"document": "pages/mills/near.md"}])
    (example,) = read_examples(Source.of(gold, collection=(f"{root}/pages",)))
    assert "Ann" in list(example.words) and example.words[example.label.shorts[0].end] == "too"


def test_a_question_without_a_page_and_a_page_that_is_not_there(root):
    with pytest.raises(NqError, match=r"q\.csv:2: .*neither a document.*--collection"):
        list(read_examples(Source.of(saved(root / "q.csv", ROWS))))
    gold = saved(root / "q.csv", [ROWS[0] | {"document": "pages", "page": "fur.md"}])
    with pytest.raises(NqError, match=r"q\.csv:2: .*its page fur\.md is not in the collection"):
        list(read_examples(Source.of(gold)))


def test_stored_work_knows_a_collection_by_its_content(root):
    gold = saved(root / "q.csv", with_pages(document="pages"))
    before = Source.of(gold).fingerprint
    (root / "pages/owl.md").write_text(PAGES["owl.md"])
    assert Source.of(gold).fingerprint == before
    (root / "pages/fox.md").write_text("A fox digs.")
    assert Source.of(gold).fingerprint != before


PASSAGES = [("1", "1850", "It is of 18501."), ("2", "Far Mill", 'It was "built" in 1850.')]
ASKED = {"question": "when was it built", "answers": ["1850", "long ago"]}
DPR = ASKED | {
    "ctxs": [{"id": n, "title": t, "text": x, "score": "8.1"} for n, t, x in PASSAGES * 3]
}
PYSERINI = ASKED | {"contexts": [{"docid": n, "text": f'"{t}"\n{x}'} for n, t, x in PASSAGES * 3]}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([DPR | {"id": 0}, DPR | {"id": 1}], indent=4),
        "\n".join(json.dumps(DPR | {"id": key}) for key in "01"),
        json.dumps({"0": PYSERINI, "1": PYSERINI}, indent=4),
        json.dumps({"0": PYSERINI, "1": PYSERINI}, sort_keys=True),
    ],
    ids=["DPR", "FiD", "Pyserini", "on one line"],
)
def test_retrieved_passages(text, tmp_path):
    (path := tmp_path / "retrieved.json").write_text(text)
    source = Source.of(str(path))
    scores = api.evaluate(path, answered(source, tmp_path / "out", {"0": ("1850", 1)}))
    assert [scores[f"top-{k}-accuracy"] for k in (1, 5)] == [0, 1]  # A title does not count.
    assert scores["exact-match"] == 0.5
    assert '"It was ""built"" in 1850.",2,' in (tmp_path / "out/answers.csv").read_text()
    path.write_text(text.rstrip("}]\n"))
    with pytest.raises(NqError, match="broken JSON"):
        list(read_examples(Source.of(str(path))))


def test_pyserini_without_the_text(tmp_path):
    (path := tmp_path / "r.json").write_text(
        json.dumps({"0": ASKED | {"contexts": [{"docid": "1"}]}})
    )
    with pytest.raises(NqError, match=r"r\.json:1: a passage has no `text`.*--store-raw"):
        list(read_examples(Source.of(str(path))))


GOLD = {
    "g.csv": "id,answer\na,Ann\na,the miller\nb,1850\nc,\n",
    "g.json": '{"a": ["Ann", "the miller"], "b": 1850, "c": ""}',
    "g.jsonl": '{"id": "a", "answers": ["Ann", "the miller"]}\n{"id": "b", "answer": "1850"}\n'
    '{"id": "c", "answer": []}',
}
GIVEN = {
    "p.csv": "id,answer\na,Miller\nb,1851\nc,\n",
    "p.json": '{"a": "Miller", "b": "1851", "c": ""}',
    "p.jsonl": '{"id": "a", "short_answer": "Miller"}\r\n{"id": "b", "prediction": 1851}\n\n'
    '{"id": "c", "question": "Why?", "short_answer": null}',
}


@pytest.mark.parametrize("gold", GOLD)
@pytest.mark.parametrize("given", GIVEN)
def test_two_files_of_ids_and_answers(gold, given, tmp_path):
    (tmp_path / gold).write_text(GOLD[gold])
    (tmp_path / given).write_text(GIVEN[given])
    assert api.evaluate(tmp_path / gold, tmp_path / given)["exact-match"] == 2 / 3


@pytest.mark.long
def test_ask_gives_what_predict_does_and_can_be_scored(root, checkpoints, capsys):
    weights = write_ranker(root / "bert", checkpoints["bert"])
    params = [f"checkpoint_encoder.weights='{weights}'", "Thresholds.long=-99.0"]
    model = {
        "gin_file": "encoders/from_checkpoint.gin",
        "gin_param": [*params, "Thresholds.short=-99.0"],
    }
    nq_open = [{"question": row["question"], "answer": [row["answer"]]} for row in ROWS]
    for gold in (saved(root / "q.csv", ROWS), saved(root / "open.jsonl", nq_open)):
        result = api.predict(gold, root / "out", collection=root / "pages", **model)
        capsys.readouterr()
        command("ask", page=root / "pages", questions=gold, json=True, **model)
        (root / "asked.jsonl").write_text(printed := capsys.readouterr().out)
        replies = list(map(json.loads, printed.splitlines()))
        assert [own["short_answer"] or "" for own in replies] == [a.answer for a in result.answers]
        scores = api.evaluate(gold, result, collection=root / "pages")
        assert api.evaluate(gold, root / "asked.jsonl").items() <= scores.items()
    assert replies[-1]["reason"] == "no passage has any of its words"
    with pytest.raises(NqError, match="give the same --collection"):
        api.evaluate(gold, result)
    model["gin_param"] = [params[0], "Thresholds.long=6.9"]
    reply = api.ask(ROWS[0]["question"], root / "pages", **model)
    assert (reply.short_answer, reply.long_answer, reply.source) == (None, None, None)
    assert reply.unsure[0].source and reply.unsure[0].passage in str(reply).partition("Unsure")[2]


@pytest.mark.long
@pytest.mark.eager
def test_a_run_trains_on_a_collection_and_is_tuned_and_reported(root, tiny, capsys):
    rows = [
        row | {"id": f"{row['id']}{n}", "question": f"{row['question']} {n}"}
        for row in ROWS
        for n in range(4)
    ]
    retrieved = saved(root / "retrieved.jsonl", [DPR])
    given = {"collection": root / "pages", "gin_file": own_data(tiny), "gin_param": ["MAX_STEPS=2"]}
    given |= {"train": [saved(root / "train.jsonl", rows), retrieved], "holdout": 0.4}
    result = api.run(root / "run", test=(test := saved(root / "q.csv", ROWS)), **given)
    assert result.scores["lost-in-retrieval"] == 0.2
    capsys.readouterr()
    api.run(root / "run", test=test, **given)
    assert "submission.csv is up to date" in capsys.readouterr().out
    scored = {"gold": test, "evidence": result.test.evidence, "collection": root / "pages"}
    command("tune", **scored, metric="exact_match", folds=2)
    assert "exact match" in capsys.readouterr().out
    command("report", **scored, output=root / "report.html")
    held_out = report_contents(Source.of(result.dev), [result.dev_evidence])["questions"]
    assert "lost in retrieval" in {question["runs"][0]["verdict"] for question in held_out}
    assert all(found.is_retrieved for found in EvidenceFile(result.test.evidence))


@pytest.mark.long
@pytest.mark.eager
def test_a_model_reads_the_retrievers_first_passages_and_can_weigh_their_scores(root, tiny):
    rows = [{"question": "Was Near Mill built?", "document": "pages"}]
    (example,) = read_examples(Source.of(saved(root / "q.csv", rows)))
    params = ["Recipe.segmenter=@CandidateWindows()", "CandidateWindows.predict_nearest=2"]
    params += ["Recipe.head=@CandidateHead()", "Recipe.decoder=@BestWindow()"]
    folder = untrained_folder(root / "model", [tiny], params)
    example = dataclasses.replace(example, retrieval_scores=[-9.0, -3.0, 0.0])

    def scores(weight):
        answerer = nq.Answerer(folder, gin_params=[f"BestWindow.retrieval_weight={weight}"])
        return {long.candidate.index: long.score for long in answerer.evidence([example])[0].longs}

    plain = scores(0.0)
    assert scores(2.0) == pytest.approx({1: plain[1] - 6, 2: plain[2]}, abs=1e-4)


def test_a_repeated_question_with_other_passages_counts_again(tmp_path):
    path = saved(tmp_path / "r.jsonl", [DPR, DPR | {"ctxs": DPR["ctxs"][:1]}])
    assert [found.is_answer_lost for found in read_examples(Source.of(path))] == [False, True]


def test_a_blank_document_is_a_bad_row_and_an_answer_may_go_by_its_question(root):
    rows = [{"question": "When?", "document": name, "answer": "night"} for name in ("owl.md", "")]
    gold = saved(root / "pages/q.csv", [rows[0], rows[1] | {"question": "Why?"}])
    given = saved(root / "a.jsonl", [{"id": None, "question": "When?", "short_answer": "night"}])
    with pytest.raises(NqError, match=r"q\.csv:3: has neither"):
        api.evaluate(gold, given)
    assert api.evaluate(gold, given, skip_bad_records=True)["exact-match"] == 1


def test_stored_work_outlives_a_move_of_the_questions_and_their_collection(root, tmp_path_factory):
    saved(root / "q.csv", [ROWS[0] | {"document": "pages/mills/near.md"}])
    moved = shutil.copytree(root, tmp_path_factory.mktemp("moved"), dirs_exist_ok=True)
    first, second = (Source.of(f"{at}/q.csv", collection=(f"{at}/pages",)) for at in (root, moved))
    assert first.fingerprint == second.fingerprint
