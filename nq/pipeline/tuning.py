"""Fits deciders and ensembles on stored evidence, with no model."""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from nq.answers import outputs
from nq.answers._ensembling.packed import Packed
from nq.answers.blend import Blend, Members
from nq.answers.decide import Decider
from nq.answers.evidence import Evidence, EvidenceFile
from nq.answers.rules import Labels
from nq.answers.scoring.evaluation import score_rows
from nq.answers.scoring.metrics import Gold, judge_answers
from nq.answers.scoring.predictions import check_overlap
from nq.config import describe
from nq.config.parts import Part
from nq.inference import model_folder, model_writing
from nq.inference.model_folder import ModelFolder
from nq.system import console, files
from nq.system.errors import NqError

_T = TypeVar("_T")


@contextlib.contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Lists with an object for each question keep setting off full garbage collections."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def read_members(paths: Sequence[str]) -> dict[int, list[Evidence]]:
    """For each question, each file's evidence. The files must hold the same questions."""
    return _by_question(paths, [EvidenceFile(path).by_id() for path in paths])


def with_gold(paths: Sequence[str], gold: Gold) -> tuple[Members, Labels]:
    return _labelled(paths, read_members(paths), gold)


@_collecting_rarely()
def tune(decider: Decider, path: str, gold: Gold, folds: int) -> Decider:
    questions, labels = with_gold([path], gold)
    evidence = [members[0] for members in questions]
    fitting = dataclasses.replace(decider, fit_on_dev=True)
    fitted = fitting.fit(evidence, labels)
    rows = {
        "before": decider.judge(evidence, labels),
        f"fitted on these {len(evidence):,} questions": fitted.judge(evidence, labels),
        f"cross-validated, {folds} folds": fitting.cross_validate(evidence, labels, folds),
    }
    console.say(score_rows(rows))
    _show_fit(fitting, fitted)
    return fitted


def report_idle_settings(saved: ModelFolder, asked: ModelFolder) -> None:
    """The evidence is made already, so only the decider's settings count."""
    others = asked.with_decider(saved.decider).config
    for key in describe.changed_bindings(saved.config, others):
        console.notice(f"{key} has no effect, since nq.tune runs no model")


def save_decider(
    folder: ModelFolder, fitted: Decider, evidence_path: str, gold: Gold, gold_fingerprint: str
) -> None:
    questions, labels = with_gold([evidence_path], gold)
    scores = fitted.judge([members[0] for members in questions], labels).f1_scores()
    with files.exclusive(folder.path):
        staged = model_writing.begin_update(folder.path)
        # Read again, so that no gin setting but the decider's is saved.
        saved = model_folder.open_to_refit(folder.path, (), (), folder.is_trusted)
        info = msgspec.structs.replace(saved.info, dev_scores=scores, tuned_on=gold_fingerprint)
        unfitted = model_folder.stored_config(folder.path, info, folder.is_trusted)
        tuned = dataclasses.replace(saved.with_decider(fitted), info=info)
        model_writing.update_model_folder(tuned, unfitted, staged)
    console.say(f"Saved in {folder.file(model_folder.THRESHOLDS)}")


def fit_blend(blend: Blend, paths: Sequence[str], gold: Gold, folds: int) -> Blend:
    return _fit_blend(blend, paths, _read_packed(paths), gold, folds)


@_collecting_rarely()
def _fit_blend(
    blend: Blend, paths: Sequence[str], found: dict[int, list[Packed]], gold: Gold, folds: int
) -> Blend:
    packed, labels = _labelled(paths, found, gold)
    questions = blend._prepare(blend._unpack(packed))
    fitted = blend.fit(questions, labels)
    rows = {}
    for number, path in enumerate(paths):
        answers = [answer for members in packed if (answer := members[number].answer)]
        if len(answers) == len(labels):
            rows[f"{path}, with its own thresholds"] = judge_answers(labels, answers).at(0)
    rows["ensemble, fitted on dev"] = fitted._judge(questions, labels)
    rows[f"ensemble, cross-validated, {folds} folds"] = blend.cross_validate(
        questions, labels, folds
    )
    console.say(score_rows(rows))
    _show_fit(blend, fitted)
    return fitted


@_collecting_rarely()
def write_answers(output_dir: str, evidence: Sequence[Evidence], decider: Decider) -> None:
    with files.exclusive(output_dir):
        outputs.write_outputs(output_dir, evidence, decider)
    console.say(f"Wrote {', '.join(outputs.FILE_NAMES)} in {output_dir}")


def _read_packed(paths: Sequence[str]) -> dict[int, list[Packed]]:
    return _by_question(paths, [EvidenceFile(path)._by_id(Packed.of) for path in paths])


def _by_question(paths: Sequence[str], members: Sequence[dict[int, _T]]) -> dict[int, list[_T]]:
    for path, member in zip(paths, members, strict=True):
        if odd := member.keys() ^ members[0].keys():
            raise NqError(
                f"{path} and {paths[0]} differ in {len(odd):,} questions, such as {min(odd)}"
            )
    return {example_id: [member[example_id] for member in members] for example_id in members[0]}


def _labelled(
    paths: Sequence[str], questions: dict[int, _T], gold: Gold
) -> tuple[list[_T], Labels]:
    check_overlap(paths[0], questions, gold, "are left out")
    ids = [example_id for example_id in questions if example_id in gold]
    return [questions[i] for i in ids], [gold[i] for i in ids]


def _show_fit(before: Part, after: Part) -> None:
    changed = describe.changed_bindings(before, after)
    console.say(
        "\n# What was fitted, as gin:\n" + describe.gin_text(after, changed)
        if changed
        else "\nFitting changed no setting."
    )
