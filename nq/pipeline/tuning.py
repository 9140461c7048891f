"""Fits deciders and ensembles on stored evidence, with no model."""

import contextlib
import dataclasses
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from nq.answers import outputs
from nq.answers.blend import Blend
from nq.answers.confidence import READ_TEXT
from nq.answers.decide import Decider
from nq.answers.evidence import Answer, Evidence, EvidenceFile, Packed, restore_text
from nq.answers.metrics import Gold, judge_answers
from nq.answers.rules import Labels
from nq.answers.scoring import intervals
from nq.answers.scoring.evaluation import score_rows, text_scores
from nq.answers.scoring.predictions import check_overlap
from nq.answers.scoring.text_scores import TITLES, read_gold_texts
from nq.config import describe
from nq.config.parts import Part, is_user_defined, parts_within
from nq.data.example import Example, answered_page, own_text, shown_id
from nq.data.readers.reading import Source, has_pages, read_examples
from nq.inference import model_folder, model_writing
from nq.inference.model_folder import ModelFolder
from nq.system import console, files
from nq.system.errors import NqError, located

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


def with_gold(path: str, gold: Gold) -> tuple[list[Evidence], Labels]:
    """The file's questions that have labels, and those labels."""
    return _labelled(path, EvidenceFile(path).by_id(), gold)


@_collecting_rarely()
def tune(
    decider: Decider, path: str, gold: Gold, folds: int, source: Source | None = None
) -> Decider:
    """With gold's `source`, people's own questions are also scored as text."""
    evidence, labels = with_gold(path, gold)
    evidence = evidence_with_text(evidence, path, source, decider)
    fitting = dataclasses.replace(decider, fit_on_dev=True)
    fitted = fitting.fit(evidence, labels)
    rows = {
        "before": decider.judge(evidence, labels),
        f"fitted on these {len(evidence):,} questions": fitted.judge(evidence, labels),
        f"cross-validated, {folds} folds": fitting.cross_validate(evidence, labels, folds),
    }
    console.say(score_rows(rows, intervals.count_trained_on(evidence)))
    if source and source.own_paths:
        answers = [one.decide(evidence) for one in (decider, fitted)]
        answers.append(fitting.answers_by_folds(evidence, labels, folds))
        _show_text_scores(source, evidence, dict(zip(rows, answers, strict=True)))
    _show_fit(fitting, fitted)
    return fitted


def _show_text_scores(
    source: Source, evidence: Sequence[Evidence], named: dict[str, list[Answer]]
) -> None:
    ids, texts = [one.page_id for one in evidence], read_gold_texts(source)
    if not (gold := {key: texts[key] for key in ids if key in texts}):
        return
    rows = [
        [name, *text_scores(source, gold, dict(zip(ids, one, strict=True))).f1_scores().values()]
        for name, one in named.items()
    ]
    title = intervals.label_trained_on("As text", intervals.count_trained_on(evidence))
    console.say("\n" + console.table(rows, [title, *TITLES.values()]))


def report_unused_settings(saved: ModelFolder, asked: ModelFolder) -> None:
    """The evidence is made already, so only the decider's settings count."""
    others = asked.with_decider(saved.decider).config
    for key in describe.changed_bindings(saved.config, others):
        console.notice(f"{key} has no effect, since nq.tune runs no model")


def save_decider(
    folder: ModelFolder, fitted: Decider, evidence_path: str, gold: Gold, source: Source
) -> None:
    evidence, labels = with_gold(evidence_path, gold)
    evidence = evidence_with_text(evidence, evidence_path, source, fitted)
    scores = fitted.judge(evidence, labels).f1_scores()
    scores |= intervals.trained_on_figure(intervals.count_trained_on(evidence))
    with files.exclusive(folder.path):
        staged = model_writing.begin_update(folder.path)
        # Read again, so that no gin setting but the decider's is saved.
        saved = model_folder.open_to_refit(folder.path, (), (), folder.is_trusted)
        if saved.decider != fitted:
            model_writing.keep_tuned_thresholds(saved)
        info = msgspec.structs.replace(saved.info, dev_scores=scores, tuned_on=source.fingerprint)
        unfitted = model_folder.stored_config(folder.path, info, folder.is_trusted)
        tuned = dataclasses.replace(saved.with_decider(fitted), info=info)
        model_writing.update_model_folder(tuned, unfitted, staged)
    console.say(f"Saved in {folder.file(model_folder.THRESHOLDS)}")


@_collecting_rarely()
def fit_blend(
    blend: Blend, paths: Sequence[str], found: dict[int, list[Packed]], gold: Gold, folds: int
) -> Blend:
    packed, labels = _labelled(paths[0], found, gold)
    questions = blend.prepare(blend.unpack(packed))
    fitted = blend.fit(questions, labels)
    rows = {}
    for number, path in enumerate(paths):
        answers = [answer for members in packed if (answer := members[number].answer)]
        if len(answers) == len(labels):
            rows[f"{path}, with its own thresholds"] = judge_answers(labels, answers).at(0)
    rows["ensemble, fitted on dev"] = fitted.judge(questions, labels)
    rows[f"ensemble, cross-validated, {folds} folds"] = blend.cross_validate(
        questions, labels, folds
    )
    known = sum(any(one.is_trained_on for one in members) for members in packed)
    console.say(score_rows(rows, known))
    _show_fit(blend, fitted)
    return fitted


@_collecting_rarely()
def write_answers(
    output_dir: str, evidence: Sequence[Evidence], decider: Decider, source: Source | None = None
) -> None:
    with files.exclusive(output_dir):
        answers = outputs.write_outputs(output_dir, evidence, decider, source)
    console.say(f"Wrote {', '.join(outputs.file_names(source))} in {output_dir}")
    if not source and any(own_text(key) or answered_page(key) for key in answers):
        console.notice("answers.csv needs the pages; give the questions as --input")


def read_packed(paths: Sequence[str]) -> dict[int, list[Packed]]:
    """For each question, each file's evidence. The files must hold the same questions."""
    members = [EvidenceFile(path).by_id(Packed.of) for path in paths]
    for path, member in zip(paths, members, strict=True):
        if odd := member.keys() ^ members[0].keys():
            raise NqError(
                f"{path} and {paths[0]} differ in {len(odd):,} questions,"
                f" such as {shown_id(min(odd))}"
            )
    return {example_id: [member[example_id] for member in members] for example_id in members[0]}


def _labelled(path: str, questions: dict[int, _T], gold: Gold) -> tuple[list[_T], Labels]:
    check_overlap(path, questions, gold, "are left out")
    ids = [example_id for example_id in questions if example_id in gold]
    return [questions[i] for i in ids], [gold[i] for i in ids]


def _show_fit(before: Part, after: Part) -> None:
    changed = describe.changed_bindings(before, after)
    console.say(
        "\n# What was fitted, as gin:\n" + describe.gin_text(after, changed)
        if changed
        else "\nFitting changed no setting."
    )


def evidence_with_text(
    evidence: Iterable[Evidence], path: str, source: Source | None, reader: Part
) -> list[Evidence]:
    """`reader` is the part that will be given the evidence."""
    by_id = {one.page_id: one for one in evidence}
    if not all(one.question for one in by_id.values()):
        _restore(by_id, path, source, reader, restore_text)
    return list(by_id.values())


def packed_with_text(
    found: dict[int, list[Packed]], paths: Sequence[str], source: Source | None, blend: Part
) -> dict[int, list[Packed]]:
    def restored(members: list[Packed], page: Example) -> list[Packed]:
        return [Packed.of(restore_text(one.unpack(), page)) for one in members]

    for path, first in zip(paths, next(iter(found.values())), strict=True):
        if not first.unpack().question:
            _restore(found, path, source, blend, restored)
            break
    return found


def _restore(
    by_id: dict[int, _T],
    path: str,
    source: Source | None,
    reader: Part,
    restored: Callable[[_T, Example], _T],
) -> None:
    readers = [
        one for one in parts_within(reader) if is_user_defined(one) or isinstance(one, READ_TEXT)
    ]
    if not (readers or (source and source.own_paths)):
        return
    left = set(by_id)
    for page in read_examples(source) if source and has_pages(source) else ():
        if page.example_id in left:
            with located(str(source)):
                by_id[page.example_id] = restored(by_id[page.example_id], page)
            left.remove(page.example_id)
    if readers and len(left) == len(by_id):
        raise NqError.at(
            path,
            f"is a model folder's, so it holds no text, which {type(readers[0]).__name__} may read",
            "give its questions with their pages",
        )
