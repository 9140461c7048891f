"""A second look after other recipes, on a tiny generated model."""

import json

import msgspec
import pytest

import nq
from nq.answers.combine import LogitSum
from nq.answers.decide import Decider
from nq.answers.evidence import Answer, EvidenceFile
from nq.answers.outputs import with_answers
from nq.data.example import AnswerType, Span
from nq.data.readers.reading import Source, read_examples
from nq.data.records import viewer
from nq.data.records.manifest import has_manifest, read_manifest
from nq.inference import journal, second_look
from nq.inference.model_folder import read_info
from nq.pipeline.run import load_run
from nq.system.errors import NqError
from tests.builders import (
    ENSEMBLES,
    NO_TRAINING,
    RECIPES,
    command,
    evidence,
    interrupted_at,
    long_evidence,
    page,
    short_evidence,
)

LOOK = "second_look.gin"
PAGE = page(f"<P> the red fox {'ran ' * 5}</P> <P> {'owl ' * 8}</P>", long=0, shorts=[(2, 4)])
FIRST = evidence(
    [long_evidence(0, 3.2, type_logits=(0, 1, 0, 2, 0)), long_evidence(1, -30)],
    [short_evidence(2, 4, -1), short_evidence(3, 4, -2)],
)


def answered(long=(0, 10), shorts=((2, 4),), **fields):
    spans = tuple(Span(*one) for one in shorts)
    answer = Answer(
        long=long and Span(*long), long_score=-5, shorts=spans, short_score=-5, **fields
    )
    return msgspec.structs.replace(FIRST, answer=answer)


def test_the_second_model_reads_the_answer_its_scores_and_its_context():
    words = second_look.proposal_page(PAGE, answered(), max_length=12).words
    assert " ".join(words) == (
        "<P> answer : red fox . passage 23 next 0 span 19 . <P> the { red fox } ran ran </P>"
    )
    late = second_look.proposal_page(PAGE, answered((10, 20), [(18, 19), (16, 17)]), max_length=12)
    assert " ".join(late.words).endswith(". owl owl owl { owl } owl { owl } </P>")


@pytest.mark.parametrize(
    ("first", "verdict"),
    [
        (answered(), AnswerType.SHORT),
        (answered(shorts=[(3, 4)]), AnswerType.LONG),
        (answered(shorts=(), yes_no="YES"), AnswerType.LONG),
        (answered((10, 20), [(12, 13)]), AnswerType.NONE),
        (answered(None, ()), AnswerType.NONE),
    ],
)
def test_it_learns_whether_the_first_is_right_whatever_its_thresholds(first, verdict):
    assert second_look.labelled_proposal_page(PAGE, first, 48).label.answer_type == verdict


def test_a_verdict_moves_the_scores_and_keeps_the_answer():
    look = evidence([long_evidence(0, 0, type_logits=(0, -99, -99, -99, 2))])  # Only long is right.
    (first,) = with_answers([FIRST], Decider())
    (verdict,) = second_look.verdicts([(PAGE, first)], lambda pages: [look], 48)
    (answer,) = Decider().decide([LogitSum().combine([first, verdict])])
    assert (answer.long, answer.shorts) == (first.answer.long, first.answer.shorts)
    assert answer.long_score == pytest.approx((3.2 + 2) / 2) and answer.short_score < -40


@pytest.mark.long
@pytest.mark.parametrize("name", RECIPES + ENSEMBLES)
def test_it_can_follow_any_recipe_and_shares_the_budget(name):
    alone = name not in (*ENSEMBLES, *NO_TRAINING)
    params = ["TRAIN_POSITIONS=1000000"] + ["look/SecondLook.init_from=None"] * (not alone)
    run = load_run([name, LOOK], params)
    *first, look = (stage for stage in run.training_stages if stage.data == "train")
    assert [stage.name for stage in run.stages if stage.LEAVES_MODEL][-3:] == [
        "model",
        "second_look",
        "reviewed",
    ]
    assert all(stage.recipe.kept_back == look.share for stage in first)
    assert 999_990 < sum(stage.recipe.training.positions for stage in (*first, look)) <= 1_000_000


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("SecondLook.share=0.2", "the stage model would train on the pages of second_look"),
        ("look/CandidateHead.types=@BinaryType()", "needs CandidateWindows and five answer types"),
        ("look/Ensemble.members=['second_look', 'model']", "reviewer must be among"),
        ("look/Ensemble.reviewer=None", "only judges answers; make it the Ensemble.reviewer"),
        ("Run.then=[@look/SecondLook()]", "only judges answers; make it the Ensemble.reviewer"),
    ],
)
def test_what_cannot_work_is_refused(setting, message):
    with pytest.raises(NqError, match=message):
        load_run([LOOK], [setting])


def test_the_commands_for_one_step_do_not_train_it_on_whole_pages(pages, tmp_path):
    flags = {"input": pages["train"], "output_dir": tmp_path, "stage": "second_look"}
    with pytest.raises(NqError, match="second_look trains on a model's answers"):
        command("create_tfrecords", gin_file=LOOK, **flags)


def ids_trained_on(run, stage):
    settings = read_info(str(run / stage)).records
    folders = filter(has_manifest, map(str, (run / "records").iterdir()))
    (folder,) = (one for one in folders if read_manifest(one).settings == settings)
    return {one["example_id"][0] for one in viewer.read_windows(folder, read_manifest(folder), 1)}


@pytest.mark.long
@pytest.mark.eager
def test_a_run_resumes_keeps_its_pages_apart_and_answers_everywhere(tiny, pages, tmp_path, capsys):
    def run(**flags):
        params = ["MAX_STEPS=2", "EPOCHS=1", "KEPT_BACK=0.3"]
        command(
            "run", output_dir=tmp_path, gin_file=[LOOK, tiny], gin_param=params, **pages | flags
        )
        return capsys.readouterr().out

    with interrupted_at(journal, "_line", 4):
        run(holdout=0.2)
    out = run(holdout=0.2)
    assert "model is trained already" in out and "Resuming after 3 pages" in out
    first, second = (ids_trained_on(tmp_path, stage) for stage in ("model", "second_look"))
    (held_out,) = tmp_path.glob("records/*/held-out.jsonl")
    held_out = {json.loads(line)["example_id"] for line in held_out.read_text().splitlines()}
    assert len(second) > 10 and held_out and not second & (first | held_out)
    assert not list(tmp_path.glob("records/*/kept-back.jsonl"))

    predicted = list(EvidenceFile(str(tmp_path / "evidence.jsonl")))
    examples = list(read_examples(Source.of(pages["test"])))
    reviewed, alone = (nq.Answerer(tmp_path / n).evidence(examples) for n in ("reviewed", "model"))
    for ours, in_memory, unreviewed in zip(predicted, reviewed, alone, strict=True):
        assert ours.longs[0].score == pytest.approx(in_memory.longs[0].score, abs=1e-4)
        assert ours.longs[0].candidate == unreviewed.longs[0].candidate
        assert ours.longs[0].score != pytest.approx(unreviewed.longs[0].score, abs=1e-4)

    # Neither a new dev nor the loss of the proposals has anything trained again.
    (proposals,) = tmp_path.glob("records/*/proposals.jsonl")
    whole = proposals.read_bytes()
    assert "Training for" not in run(holdout=0.2, dev=pages["test"])
    proposals.write_bytes(whole[:-50])
    assert "Training for" not in run(holdout=0.2) and proposals.read_bytes() == whole
