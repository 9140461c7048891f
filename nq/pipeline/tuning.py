"""nq.tune and nq.ensemble: deciders and ensembles, fitted on stored evidence with no model."""

import contextlib
import dataclasses
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from nq.answers import outputs
from nq.answers.blend import Blend
from nq.answers.confidence import READ_TEXT
from nq.answers.decide import Decider
from nq.answers.evidence import Answer, Evidence, EvidenceFile, Packed, restore_text
from nq.answers.metrics import Gold, Metric, judge_answers
from nq.answers.rules import Labels
from nq.answers.scoring import intervals
from nq.answers.scoring.evaluation import score_rows, text_scores
from nq.answers.scoring.predictions import check_overlap, read_gold
from nq.answers.scoring.stored_answers import as_in_evidence
from nq.answers.scoring.text_scores import TITLES, read_gold_texts
from nq.config import describe
from nq.config.parts import Part, is_user_defined, parts_within
from nq.data.example import Example, answered_page, own_text, shown_id
from nq.data.readers.reading import Source, has_pages, read_examples
from nq.inference import model_folder, model_writing
from nq.inference.model_folder import ModelFolder
from nq.recipes.loading import load
from nq.system import console, files
from nq.system.errors import NqError, located

_T = TypeVar("_T")
_COMBINERS = {
    "vote": "MajorityVote",
    "mean": "WeightedMean",
    "logits": "LogitSum",
    "sigmoids": "SigmoidSum",
}


class Answered(NamedTuple):
    """Files of evidence, one for each model, and their questions if those are given."""

    paths: Sequence[str]
    source: Source | None

    @classmethod
    def of(cls, paths: Sequence[str], source: Source | None) -> "Answered":
        return cls(paths, as_in_evidence(source, paths) if source else None)


@contextlib.contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Lists with an object for each question keep setting off full garbage collections."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_rarely()
def tune(
    decider: Decider,
    dev: Answered,
    folds: int,
    save_in: ModelFolder | None,
    target: Answered,
    output_dir: str | None,
) -> Decider:
    """Fits a decider on dev. With `output_dir`, it then answers the target's questions."""
    if output_dir:
        outputs.results_in(output_dir, target.source).check()
    fitted = _fit_decider(decider, dev, folds, save_in)
    if output_dir:
        (path,) = target.paths
        found = EvidenceFile(path).by_id().values()
        evidence = _with_text(found, path, target.source or dev.source, fitted)
        _write_answers(output_dir, evidence, fitted, target.source)
    return fitted


def _fit_decider(
    decider: Decider, dev: Answered, folds: int, save_in: ModelFolder | None
) -> Decider:
    """A function of its own, so that dev's evidence is freed before any other is read."""
    assert dev.source
    (path,) = dev.paths
    evidence, labels = with_gold(path, read_gold(dev.source))
    evidence = _with_text(evidence, path, dev.source, decider)
    fitting = dataclasses.replace(decider, fit_on_dev=True)
    fitted = fitting.fit(evidence, labels)
    judged, known = fitted.judge(evidence, labels), intervals.count_trained_on(evidence)
    rows = {
        "before": decider.judge(evidence, labels),
        f"fitted on these {len(evidence):,} questions": judged,
        f"cross-validated, {folds} folds": fitting.cross_validate(evidence, labels, folds),
    }
    console.say(score_rows(rows, known))
    if dev.source.own_paths:
        answers = [decider.decide(evidence), fitted.decide(evidence)]
        answers.append(fitting.answers_by_folds(evidence, labels, folds))
        _show_text_scores(dev.source, evidence, dict(zip(rows, answers, strict=True)))
    _show_fit(fitting, fitted)
    if save_in:
        scores = judged.f1_scores() | intervals.trained_on_figure(known)
        _save(save_in, fitted, scores, dev.source)
    return fitted


@_collecting_rarely()
def ensemble(
    blend: Blend, dev: Answered | None, folds: int, target: Answered, output_dir: str | None
) -> Blend:
    """Fits a blend on any dev. With `output_dir`, it then answers the target's questions."""
    if output_dir:
        outputs.results_in(output_dir, target.source).check()
    if dev:
        assert dev.source
        found = _members_with_text(dev, blend)
        blend = fit_blend(blend, dev.paths, found, read_gold(dev.source), folds)
    if output_dir:
        if not dev or dev.paths != target.paths:
            found = _members_with_text(target, blend)
        evidence = blend.combine_lazily(blend.unpack(found.values()))
        _write_answers(output_dir, evidence, blend.decider, target.source)
    return blend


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
    known = sum(any(member.is_trained_on for member in members) for members in packed)
    console.say(score_rows(rows, known))
    _show_fit(blend, fitted)
    return fitted


def open_to_tune(
    path: str, gin_files: Sequence[str], gin_params: Sequence[str], allow_imports: bool, save: bool
) -> ModelFolder:
    """The evidence is made already, so this points out any setting but the decider's."""
    open_folder = model_folder.open_to_refit if save else model_folder.open_model_folder
    folder = open_folder(path, gin_files, gin_params, allow_imports)
    if gin_files or gin_params:
        saved = open_folder(path, (), (), allow_imports)
        others = folder.with_decider(saved.decider).config
        for key in describe.changed_bindings(saved.config, others):
            console.notice(f"{key} has no effect, since nq.tune runs no model")
    return folder


def load_blend(
    gin_files: Sequence[str],
    gin_params: Sequence[str],
    method: str | None,
    weights: Sequence[float | str] | None,
    fit_weights: bool,
    metric: Metric | None,
) -> Blend:
    """The flags of nq.ensemble win over gin."""
    params = list(gin_params)
    if method:
        if method not in _COMBINERS:
            raise NqError(f"method is {method!r}, but must be one of {', '.join(_COMBINERS)}")
        params.append(f"Blend.combiner = @{_COMBINERS[method]}()")
    if fit_weights:
        params.append("Blend.fit_weights = True")
    if metric:
        params.append(f"Decider.metric = {metric!r}")
    blend = load(Blend, gin_files, params)
    if not weights:
        return blend
    try:
        numbers = tuple(map(float, weights))
    except ValueError:
        raise NqError(
            f"--weights={','.join(map(str, weights))}: give numbers, such as 2,1"
        ) from None
    return dataclasses.replace(blend, combiner=dataclasses.replace(blend.combiner, weights=numbers))


def fitted_settings(before: Part, after: Part) -> list[str]:
    return [f"{key} = {value}" for key, value in describe.changed_bindings(before, after).items()]


def with_gold(path: str, gold: Gold) -> tuple[list[Evidence], Labels]:
    """The file's questions that have labels, and those labels."""
    return _labelled(path, EvidenceFile(path).by_id(), gold)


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


def _save(folder: ModelFolder, fitted: Decider, scores: dict[str, float], source: Source) -> None:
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


def _write_answers(
    output_dir: str, evidence: Sequence[Evidence], decider: Decider, source: Source | None
) -> None:
    with files.exclusive(output_dir):
        answers = outputs.write_outputs(output_dir, evidence, decider, source)
    console.say(f"Wrote {', '.join(outputs.file_names(source))} in {output_dir}")
    if not source and any(own_text(key) or answered_page(key) for key in answers):
        console.notice("answers.csv needs the pages; give the questions as --input")


def _show_text_scores(
    source: Source, evidence: Sequence[Evidence], named: dict[str, list[Answer]]
) -> None:
    ids, texts = [question.page_id for question in evidence], read_gold_texts(source)
    if not (gold := {key: texts[key] for key in ids if key in texts}):
        return
    rows = [
        [
            name,
            *text_scores(source, gold, dict(zip(ids, answers, strict=True))).f1_scores().values(),
        ]
        for name, answers in named.items()
    ]
    title = intervals.label_trained_on("As text", intervals.count_trained_on(evidence))
    console.say("\n" + console.table(rows, [title, *TITLES.values()]))


def _show_fit(before: Part, after: Part) -> None:
    changed = describe.changed_bindings(before, after)
    console.say(
        "\n# What was fitted, as gin:\n" + describe.gin_text(after, changed)
        if changed
        else "\nFitting changed no setting."
    )


# A model folder's evidence holds no text, so it is taken from the pages where it has a use.


def _with_text(
    evidence: Iterable[Evidence], path: str, source: Source | None, reader: Part
) -> list[Evidence]:
    """`reader` is the part that will be given the evidence."""
    by_id = {question.page_id: question for question in evidence}
    if not all(found.question for found in by_id.values()):
        _restore(by_id, path, source, reader, restore_text)
    return list(by_id.values())


def _members_with_text(answered: Answered, blend: Part) -> dict[int, list[Packed]]:
    def restored(members: list[Packed], page: Example) -> list[Packed]:
        return [Packed.of(restore_text(member.unpack(), page)) for member in members]

    found = read_packed(answered.paths)
    for path, first in zip(answered.paths, next(iter(found.values())), strict=True):
        if not first.unpack().question:
            _restore(found, path, answered.source, blend, restored)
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
        part
        for part in parts_within(reader)
        if is_user_defined(part) or isinstance(part, READ_TEXT)
    ]
    if not (readers or (source and source.own_paths)):
        return
    left = set(by_id)
    if source and has_pages(source):
        for page in read_examples(source):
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
