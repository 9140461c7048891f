"""nq from Python. Each function takes its command's flags as keywords, and returns the result.

    from nq import api

    result = api.run("runs/own", gin_file="recipes/own_data.gin", train="a.csv", test="b.csv")
    print(result.scores["exact-match"])

Bad input and bad settings raise NqError. See docs/python.md.
"""

import dataclasses
import functools
import os
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, get_args, overload

from nq.answers import output_files, outputs
from nq.answers.evidence import Answer, EvidenceFile
from nq.answers.metrics import Metric
from nq.answers.output_files import EVIDENCE, PREDICTIONS
from nq.answers.outputs import TextAnswer
from nq.answers.scoring import evaluation
from nq.answers.scoring.evaluation import evaluate_files
from nq.answers.scoring.stored_answers import as_in_evidence
from nq.asking.pages import AskedPages, as_sources
from nq.asking.reply import Reply
from nq.config import resolve
from nq.config.bindings import did_you_mean
from nq.config.resolve import GinFiles, GinParams, gin_arguments
from nq.data.documents.document import Document, shown_tag
from nq.data.example import Example, shown_id
from nq.data.readers import question_lists
from nq.data.readers.question_lists import QuestionList, Rows, listed_questions
from nq.data.readers.reading import Source, has_only_contexts, read_examples
from nq.devices.connection import Device, DeviceRequest, connect, prefer_onednn
from nq.inference.folder_files import DEV
from nq.reporting.excerpts import spelling
from nq.system import checksums, console, disk, files, runtime
from nq.system.errors import NqError
from nq.system.overwriting import Results

if TYPE_CHECKING:
    from nq.pipeline.runner import Runner

__all__ = [
    "DeviceRequest",
    "NqError",
    "PredictResult",
    "RecordsResult",
    "Reply",
    "RunResult",
    "Scores",
    "TextAnswer",
    "TrainResult",
    "ask",
    "ask_all",
    "create_tfrecords",
    "ensemble",
    "evaluate",
    "export",
    "mine",
    "predict",
    "report",
    "run",
    "train",
    "tune",
]

Path = str | os.PathLike
Paths = Path | Sequence[Path]
# Files, folders or globs; or the rows that such a file would hold
Questions = Path | Iterable[Path] | Rows
# Files, folders or globs; or what was read from a page
Pages = Path | Document | Sequence[Path | Document] | AskedPages
Format = Literal["saved_model", "safetensors"]
Method = Literal["vote", "mean", "logits", "sigmoids"]

P = ParamSpec("P")
T = TypeVar("T")
_FOLDS = 5


# Results. Each can be passed on, in place of the path that it made.


class Scores(dict[str, float]):
    """The figures of `nq.evaluate --json`. Printed, they are that command's tables."""

    def __missing__(self, key: str) -> float:
        hint = did_you_mean(str(key), self) or "; list(scores) gives the names"
        raise KeyError(f"there is no score {key}{hint}")

    def __str__(self) -> str:
        return evaluation.tables(self)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """IPython shows this as a cell's value."""
        printer.text(str(self))


@dataclasses.dataclass(frozen=True)
class RecordsResult:
    records_dir: str
    pages: int  # those held out included
    windows: tuple[int, ...]  # in each epoch
    dev: str | None  # the file of held-out pages

    def __fspath__(self) -> str:
        return self.records_dir


@dataclasses.dataclass(frozen=True)
class TrainResult:
    model_dir: str
    steps: int
    dev_scores: dict[str, float]  # empty without dev

    def __fspath__(self) -> str:
        return self.model_dir


class PredictResult:
    """It keeps its answers, even if a later call writes to the same folder."""

    def __init__(
        self, output_dir: str, source: Source, answers: Mapping[int, Answer] | None
    ) -> None:
        self.output_dir = output_dir
        self.submission = os.path.join(output_dir, output_files.SUBMISSION)
        self.predictions = os.path.join(output_dir, output_files.PREDICTIONS)
        self.evidence = os.path.join(output_dir, output_files.EVIDENCE)
        if answers is None:  # An earlier call wrote them, or another worker.
            answers = {
                found.page_id: found.answer for found in EvidenceFile(self.evidence) if found.answer
            }
            source = as_in_evidence(source, [self.evidence])
        self._source, self._answers = source, answers

    @functools.cached_property
    def answers(self) -> list[TextAnswer]:
        """In the input's order. The first use reads the pages again, for their text."""
        source, answers = self._source, self._answers
        own = list(outputs.text_answers(source, answers))
        if source.own_paths == source.paths:
            return own
        by_id, order = {answer.id: answer for answer in own}, list(map(shown_id, answers))
        left = {key: answer for key, answer in answers.items() if shown_id(key) not in by_id}
        by_id |= {answer.id: answer for answer in _answers_on_nq_pages(source, left)}
        if missing := [key for key in order if key not in by_id]:
            raise NqError.at(source, f"no longer holds the question {missing[0]}", "predict again")
        return [by_id[key] for key in order]

    def __repr__(self) -> str:
        return f"PredictResult(output_dir={self.output_dir!r}, {len(self._answers):,} answers)"


@dataclasses.dataclass(frozen=True)
class RunResult:
    """What a run did not make raises NqError, which says what it would take."""

    output_dir: str
    dev_scores: dict[str, float]  # empty without dev or held-out pages
    _model_dir: str | None = dataclasses.field(default=None, repr=False)
    _test: PredictResult | None = dataclasses.field(default=None, repr=False)
    _scores: Scores | None = dataclasses.field(default=None, repr=False)
    _held_out: str | None = dataclasses.field(default=None, repr=False)

    def __fspath__(self) -> str:
        return self.model_dir

    @property
    def model_dir(self) -> str:
        return self._made(self._model_dir, "model", "run its last stage too")

    @property
    def test(self) -> PredictResult:
        return self._made(self._test, "answers", "give `test`, and run its last stage")

    @property
    def scores(self) -> Scores:
        return self._made(self._scores, "scores", "give `test` with answers, or see `dev_scores`")

    @property
    def dev(self) -> str:
        """The file of the held-out pages."""
        return self._made(self._held_out, "held-out pages", "give `train` and `holdout`, not `dev`")

    @property
    def dev_evidence(self) -> str:
        path = os.path.join(self.model_dir, DEV, output_files.EVIDENCE)
        return self._made(path if self.dev_scores else None, "answers on dev", "give `dev`")

    def _made(self, value: T | None, what: str, cure: str) -> T:
        if value is None:
            raise NqError.at(self.output_dir, f"this run gave no {what}", cure)
        return value


Answers = Path | PredictResult | RunResult


# The functions


def _entry_point(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        # Whichever call first imports TensorFlow decides these for all later ones.
        runtime.quieten_tensorflow()
        runtime.prepare_tensorflow()
        prefer_onednn()
        try:
            with disk.explaining_full(tempfile.gettempdir()):
                return function(*arguments, **keywords)
        except (NqError, KeyboardInterrupt) as error:
            _drop_locals(error)
            raise

    return call


@_entry_point
def run(
    output_dir: Path,
    *,
    train: Questions | None = None,
    dev: Questions | None = None,
    test: Questions | None = None,
    squad: Questions | None = None,
    holdout: float = 0.0,
    checkpoint: Path | None = None,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    stage: str | None = None,
    init_from: Path | None = None,
    records_dir: Path | None = None,
    max_examples: int | None = None,
    num_workers: int | None = None,
    collection: Paths | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
) -> RunResult:
    """Runs all the stages of a recipe, then answers `test` and scores it if it has labels.

    Call it again to resume. Finished stages are skipped. A `checkpoint` is trained on or, without
    `train`, stored as a model folder.
    """
    from nq.pipeline import stage_processes
    from nq.recipes.checkpoint import check_one_model

    _check_holdout(holdout)
    check_one_model(checkpoint, init_from=init_from)
    folder, given = _path(output_dir), gin_arguments(gin_file, gin_param)
    reading = Reading(max_examples, num_workers, skip_bad_records, collection=collection)

    def begin(connected: Device) -> "Runner":
        from nq.pipeline.run import checkpoint_settings, load_run, starting_settings
        from nq.pipeline.runner import Runner
        from nq.pipeline.stages.base import RunInputs
        from nq.recipes.loading import read_settings, sets_casing

        train_source = reading.optional("train", train)
        dev_source, test_source = reading.optional("dev", dev), reading.optional("test", test)
        settings = starting_settings(_path(init_from), *given, stage, allow_imports)
        if checkpoint is not None:
            sources = (train_source, dev_source, test_source)
            settings = checkpoint_settings(_path(checkpoint), *given, folder, *sources)
        stages, bindings = load_run(*settings), read_settings(*settings)
        inputs = RunInputs(
            train=train_source,
            dev=dev_source,
            test=test_source,
            squad=reading.optional("squad", squad),
            holdout=holdout,
            init_from=_path(init_from),
            allow_imports=allow_imports,
            sets_casing=sets_casing(bindings),
            inherited=resolve.inherited(bindings),
        )
        return Runner.begin(stages, inputs, folder, connected, _path(records_dir), stage)

    if stage_processes.is_child():  # `python -m nq.run` starts one for each stage.
        stage_processes.work(_device_request(device), begin, folder)
        raise SystemExit
    connected = _connect(device)
    with connected.exclusive(folder):
        return _run_result(begin(connected).complete())


@_entry_point
def create_tfrecords(
    input: Questions,
    output_dir: Path,
    *,
    holdout: float = 0.0,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    stage: str | None = None,
    mined_dir: Path | None = None,
    model_dir: Path | None = None,
    init_from: Path | None = None,
    max_examples: int | None = None,
    num_workers: int | None = None,
    collection: Paths | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
) -> RecordsResult:
    """Turns labelled questions into shuffled TFRecord shards, for `train`."""
    _check_holdout(holdout)
    _keep_tpu_usable()
    from nq.pipeline.records import create_records
    from nq.pipeline.run import load_run, starting_settings
    from nq.pipeline.training_job import as_trained_on

    given = gin_arguments(gin_file, gin_param)
    settings = starting_settings(_path(init_from), *given, stage, allow_imports)
    recipe = load_run(*settings).training_stage(stage).recipe
    pages = Reading(max_examples, num_workers, skip_bad_records, collection=collection).source(
        "input", input
    )
    if model_dir:
        pages = as_trained_on(pages, _path(model_dir), recipe)
    folder = _path(output_dir)
    manifest = create_records(recipe, pages, folder, holdout, _path(mined_dir))
    held_out = manifest.held_out_file and os.path.join(folder, manifest.held_out_file)
    windows = tuple(epoch.windows for epoch in manifest.epochs)
    return RecordsResult(folder, manifest.examples, windows, held_out)


@_entry_point
def train(
    records_dir: Path,
    model_dir: Path,
    *,
    dev: Questions | None = None,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    stage: str | None = None,
    init_from: Path | None = None,
    teacher: Path | None = None,
    max_examples: int | None = None,
    num_workers: int | None = None,
    collection: Paths | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
) -> TrainResult:
    """Trains a model on records, with the gin settings that made them. Call it again to resume."""
    reading = Reading(max_examples, num_workers, skip_bad_records, collection=collection)
    connected = _connect(device)
    from nq.inference.model_folder import open_model_folder
    from nq.pipeline.dev import Dev
    from nq.pipeline.run import load_run, starting_settings, with_casing_as_begun
    from nq.pipeline.training import train_model
    from nq.pipeline.training_job import TrainingJob, recover_lost_model
    from nq.recipes.loading import read_settings, sets_casing

    given = gin_arguments(gin_file, gin_param)
    settings = starting_settings(_path(init_from), *given, stage, allow_imports)
    chosen = load_run(*settings).training_stage(stage)
    with connected.exclusive(_path(model_dir)):
        connected.on_chief(lambda: recover_lost_model(_path(model_dir)))
    if not sets_casing(read_settings(*settings)):
        chosen = with_casing_as_begun(chosen, {chosen.name: _path(model_dir)})
    if chosen.init_from and not init_from:
        console.notice(
            f"the stage {chosen.name} starts from the stage {chosen.init_from} only with"
            " --init_from; this run starts from the pretrained weights"
        )
    pages = reading.optional("dev", dev)
    if not pages:
        _report_unused("without --dev", **vars(reading))
    models = (
        open_model_folder(_path(given), allow_imports=allow_imports) if given else None
        for given in (init_from, teacher)
    )
    folders = (_path(records_dir), _path(model_dir))
    job = TrainingJob(chosen.recipe, *folders, Dev(pages) if pages else None, *models)
    model = train_model(job, connected)
    return TrainResult(model.path, model.info.steps, dict(model.info.dev_scores))


@_entry_point
def mine(
    input: Questions,
    output_dir: Path,
    model_dir: Path,
    *,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    max_examples: int | None = None,
    num_workers: int | None = None,
    collection: Paths | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
) -> str:
    """Scores every candidate of the training pages. Returns the folder, for `mined_dir`."""
    connected = _connect(device)
    from nq.inference.model_folder import open_model_folder
    from nq.pipeline.stages import mine as mining

    model = open_model_folder(_path(model_dir), *gin_arguments(gin_file, gin_param), allow_imports)
    source = Reading(max_examples, num_workers, skip_bad_records, collection=collection).source(
        "input", input
    )
    mining.mine(model, source, _path(output_dir), connected)
    return _path(output_dir)


@_entry_point
def predict(
    input: Questions,
    output_dir: Path,
    *,
    model_dir: Path | None = None,
    checkpoint: Path | None = None,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    max_examples: int | None = None,
    num_workers: int | None = None,
    collection: Paths | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
) -> PredictResult:
    """Answers questions that each name their page, with a model folder or a checkpoint.

    With neither, public weights answer.
    """
    from nq.recipes.checkpoint import Checkpoint, check_one_model

    check_one_model(checkpoint, model_dir=model_dir)
    connected = _connect(device)
    from nq.inference import predicting
    from nq.pipeline.run import open_checkpoint, open_model

    source = Reading(max_examples, num_workers, skip_bad_records, collection=collection).source(
        "input", input
    )
    settings = gin_arguments(gin_file, gin_param)
    if checkpoint is None:
        model = open_model(_path(model_dir), *settings, allow_imports)
    else:
        opened = Checkpoint.open(_path(checkpoint), *settings)
        model = open_checkpoint(opened, *settings, has_only_contexts(source))
    folder = _path(output_dir)
    return PredictResult(
        folder,
        source,
        predicting.predict(model.for_answering(connected), source, folder, connected),
    )


def ask(
    question: str,
    page: Pages,
    *,
    model_dir: Path | None = None,
    checkpoint: Path | None = None,
    top_k: int = 1,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
) -> Reply:
    """Answers one question about some pages. Each call loads the model; nq.Answerer keeps it."""
    (reply,) = ask_all(
        [question],
        page,
        model_dir=model_dir,
        checkpoint=checkpoint,
        top_k=top_k,
        gin_file=gin_file,
        gin_param=gin_param,
        skip_bad_records=skip_bad_records,
        allow_imports=allow_imports,
        device=device,
    )
    return reply


@_entry_point
def ask_all(
    questions: QuestionList,
    page: Pages,
    *,
    model_dir: Path | None = None,
    checkpoint: Path | None = None,
    top_k: int = 1,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
    on_reply: Callable[[Reply], object] | None = None,
) -> list[Reply]:
    """As `ask`, for a file of questions, a list of them, or rows that have a `question`.

    `on_reply` gets each reply as soon as it is ready, in place of a progress bar.
    """
    connected = _connect(device)
    from nq.asking.answerer import Answerer

    texts = listed_questions(questions)
    if not isinstance(page, AskedPages):
        page = AskedPages(as_sources(page), skip_bad_records).refresh()
    settings = (gin_file, gin_param, allow_imports, connected)
    answerer = Answerer(_path(model_dir), *settings, checkpoint=_path(checkpoint))
    replies, is_quiet = [], bool(on_reply) or len(texts) == 1
    with console.progress_bar("Asking", total=len(texts), disable=is_quiet) as bar:
        for reply in answerer.replies(texts, page, top_k):
            replies.append(reply)
            bar.update()
            if on_reply:
                on_reply(reply)
    return replies


@_entry_point
def evaluate(
    gold: Questions,
    predictions: Answers,
    *,
    compare_to: Answers | None = None,
    max_examples: int | None = None,
    collection: Paths | None = None,
    skip_bad_records: bool = False,
) -> Scores:
    """Scores a file of answers. With `compare_to`, also its paired difference from another."""
    source = Reading(max_examples, None, skip_bad_records, collection=collection).source(
        "gold", gold
    )
    return Scores(evaluate_files(source, _answer_files(PREDICTIONS, predictions, compare_to)))


@_entry_point
def report(
    gold: Questions,
    evidence: Answers,
    output: Path,
    *,
    compare_to: Answers | None = None,
    max_examples: int | None = None,
    collection: Paths | None = None,
    skip_bad_records: bool = False,
) -> str:
    """Writes one HTML file of scores and errors, and returns its path."""
    from nq.reporting.report import is_report, report_contents, report_page

    source = Reading(max_examples, None, skip_bad_records, collection=collection).source(
        "gold", gold
    )
    paths, target = _answer_files(EVIDENCE, evidence, compare_to), _path(output)
    if os.path.realpath(target) in map(os.path.realpath, (*source.paths, *paths)):
        raise NqError.at(target, "is one of the inputs", "choose another --output")
    folder, name = os.path.split(target)
    result = Results(folder, "report", [name], is_report)
    result.check()
    result.write(report_page(report_contents(source, paths)))
    console.say(f"Wrote {target}")
    return target


@_entry_point
def tune(
    gold: Questions,
    *,
    evidence: Answers | None = None,
    model_dir: Path | None = None,
    save: bool = False,
    apply_to: Answers | None = None,
    input: Questions | None = None,
    output_dir: Path | None = None,
    metric: Metric | None = None,
    folds: int = _FOLDS,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    collection: Paths | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
) -> list[str]:
    """Fits thresholds and rules on stored evidence. Returns what was fitted, as lines of gin."""
    from nq.answers.decide import Decider
    from nq.pipeline import tuning
    from nq.recipes.loading import load

    if not (evidence or model_dir):
        raise NqError("give --evidence, or a --model_dir that was trained with --dev")
    if (save and not model_dir) or (apply_to and not output_dir):
        raise NqError("--save needs --model_dir, and --apply_to needs --output_dir")
    _check_folds(folds)
    settings, model = gin_arguments(gin_file, gin_param), None
    if model_dir:
        model = tuning.open_to_tune(_path(model_dir), *settings, allow_imports, save)
    decider = model.decider if model else load(Decider, *settings)
    decider = dataclasses.replace(decider, metric=metric or decider.metric)
    if evidence:
        path = _answer_file(EVIDENCE, evidence)
    else:
        assert model
        path = model.dev_evidence().path

    reading = Reading(skip_bad_records=skip_bad_records, collection=collection)
    labelled, asked = reading.source("gold", gold), reading.optional("input", input)
    dev = tuning.Answered.of([path], labelled)
    if apply_to:
        target = tuning.Answered.of([_answer_file(EVIDENCE, apply_to)], asked)
    else:
        _report_unused("without --apply_to", input=asked)
        target = dev
    fitted = tuning.tune(decider, dev, folds, model if save else None, target, _path(output_dir))
    return tuning.fitted_settings(decider, fitted)


@_entry_point
def ensemble(
    *,
    evidence: Answers | Sequence[Answers] | None = None,
    dev_evidence: Answers | Sequence[Answers] | None = None,
    gold: Questions | None = None,
    input: Questions | None = None,
    output_dir: Path | None = None,
    method: Method | None = None,
    weights: Sequence[float | str] | None = None,
    fit_weights: bool = False,
    metric: Metric | None = None,
    folds: int = _FOLDS,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    collection: Paths | None = None,
    skip_bad_records: bool = False,
) -> list[str]:
    """Combines several models' evidence into answers. Returns what was fitted, as lines of gin."""
    from nq.pipeline import tuning

    _check_folds(folds)
    dev_paths = _evidence_files(dev_evidence, is_dev=True)
    paths = _evidence_files(evidence) or dev_paths
    reading = Reading(skip_bad_records=skip_bad_records, collection=collection)
    labelled, asked = reading.optional("gold", gold), reading.optional("input", input)
    if labelled:
        dev_paths = dev_paths or paths
    if not paths or not (output_dir or labelled):
        raise NqError("give each member's --evidence, and --output_dir or --gold")
    if (dev_paths or fit_weights) and not (labelled and len(dev_paths) == len(paths)):
        raise NqError("fitting needs --gold, and one --dev_evidence for each --evidence")
    if not labelled:
        unused = {"metric": metric, "folds": folds != _FOLDS, "skip_bad_records": skip_bad_records}
        _report_unused("without --gold", **unused)
    if not output_dir:
        _report_unused("without --output_dir", input=asked)

    settings = gin_arguments(gin_file, gin_param)
    blend = tuning.load_blend(*settings, method, weights, fit_weights, metric)
    dev = tuning.Answered.of(dev_paths, labelled) if labelled else None
    target = dev if dev and paths == dev_paths and not asked else tuning.Answered.of(paths, asked)
    fitted = tuning.ensemble(blend, dev, folds, target, _path(output_dir))
    return tuning.fitted_settings(blend, fitted)


@_entry_point
def export(
    model_dir: Path,
    output_dir: Path,
    *,
    format: Format = "saved_model",
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    allow_imports: bool = False,
) -> str:
    """Writes a SavedModel or a Hugging Face checkpoint in a new folder, and returns its path."""
    if format not in get_args(Format):
        raise NqError(f"format is {format!r}, but must be {' or '.join(get_args(Format))}")
    _keep_tpu_usable()
    from nq.inference.model_folder import WEIGHTS, open_model_folder

    model = open_model_folder(_path(model_dir), *gin_arguments(gin_file, gin_param), allow_imports)
    target = _path(output_dir)

    def need() -> str:
        return f"about {disk.readable(files.size(model.file(WEIGHTS)))}"

    with disk.explaining_full(target, need), files.new_folder(target) as local:
        if format == "safetensors":
            from nq.exporting.checkpoint import export_checkpoint

            export_checkpoint(model, local)
        else:
            from nq.exporting.saved_model import export_saved_model

            export_saved_model(model, local)
        checksums.write_sha256sums(local)
    console.say(f"Wrote {target}")
    return target


# Arguments, devices and results


@overload
def _path(given: Path) -> str: ...
@overload
def _path(given: None) -> None: ...
def _path(given: Path | None) -> str | None:
    if not isinstance(given, Path | None):
        raise NqError(f"a path is expected, but a {type(given).__name__} is given")
    return None if given is None else files.with_home(os.fspath(given))


@dataclasses.dataclass(frozen=True)
class Reading:
    """How one call reads each of its inputs."""

    max_examples: int | None = None
    num_workers: int | None = None
    skip_bad_records: bool = False
    collection: Paths | None = None

    def __post_init__(self) -> None:
        for name in ("max_examples", "num_workers"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise NqError(f"{name} is {count}, but must be 1 or more")

    def source(self, name: str, given: Questions) -> Source:
        pages = [self.collection] if isinstance(self.collection, Path) else self.collection or ()
        settings: dict[str, Any] = vars(self) | {"collection": tuple(map(_path, pages))}
        items = [given] if isinstance(given, Path) else question_lists.as_items(name, given)
        if not items:
            raise NqError(f"<{name}>: holds no question")
        if all(isinstance(item, Path) for item in items):
            return Source.of([os.fspath(item) for item in items], **settings)
        return Source((question_lists.as_file(name, items),), **settings)

    def optional(self, name: str, given: Questions | None) -> Source | None:
        return None if given is None else self.source(name, given)


def _check_holdout(holdout: float) -> None:
    if not 0 <= holdout <= 0.99:
        raise NqError(f"holdout is {holdout}, but must be a share from 0 to 0.99")


def _answer_files(name: str, first: Answers, second: Answers | None) -> list[str]:
    if second is None or (isinstance(second, str) and not second):  # as from --compare_to=
        return [_answer_file(name, first)]
    return [_answer_file(name, first), _answer_file(name, second)]


def _answer_file(name: str, given: Answers) -> str:
    """A result or an output folder stands for its file of that name."""
    given = given.test if isinstance(given, RunResult) else given
    found = given.output_dir if isinstance(given, PredictResult) else _path(given)
    return os.path.join(found, name) if files.is_folder(found) else found


def _evidence_files(given: Answers | Sequence[Answers] | None, is_dev: bool = False) -> list[str]:
    """A result or an output folder stands for its evidence. Another folder gives all its files."""
    paths = []
    for item in [given] if isinstance(given, Answers) else given or ():
        if is_dev and isinstance(item, RunResult):
            paths.append(item.dev_evidence)
        elif isinstance(item, PredictResult | RunResult) or _is_output_folder(_path(item)):
            paths.append(_answer_file(EVIDENCE, item))
        else:
            paths.append(_path(item))
    return files.expand(paths)


def _is_output_folder(path: str) -> bool:
    return all(files.exists(os.path.join(path, name)) for name in (EVIDENCE, PREDICTIONS))


def _check_folds(folds: int) -> None:
    if folds < 2:
        raise NqError(f"folds is {folds}, but must be 2 or more")


def _report_unused(when: str, **flags: object) -> None:
    for name, value in flags.items():
        if value:
            console.notice(f"--{name} has no effect {when}")


def _connect(request: DeviceRequest | None) -> Device:
    """Call it before any file is read, since one in a bucket is read with TensorFlow."""
    return connect(_device_request(request))


def _device_request(request: DeviceRequest | None) -> DeviceRequest:
    if not isinstance(request, DeviceRequest | None):
        raise NqError(f"device is {request!r}, but must be like DeviceRequest(require_gpu=True)")
    return request or DeviceRequest()


def _keep_tpu_usable() -> None:
    """For work that imports TensorFlow but needs no device: no TPU can start after that import.

    A command has no later work, and has said so by `runtime.leave_local_tpu_alone`.
    """
    if runtime.local_tpu_generation() and os.environ.get("TPU_LOAD_LIBRARY") != "0":
        connect(DeviceRequest())


def _drop_locals(error: BaseException | None) -> None:
    """A notebook keeps its last exception, whose frames would keep a model on the device."""
    while error:
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            _ = frame.f_locals  # Before Python 3.13 it is a copy, which only reading it empties.
        error = error.__context__


def _run_result(done: "Runner") -> RunResult:
    context = done.context
    if not done.reaches_end:
        return RunResult(context.output_dir, {})
    model, test = context.model(context.run.result.name), context.inputs.test
    dev_scores = dict(model.info.dev_scores)
    for stage in context.run.stages:
        dev_scores |= stage.dev_figures(context)
    return RunResult(
        context.output_dir,
        dev_scores,
        model.path,
        PredictResult(context.output_dir, test, done.answers) if test else None,
        Scores(done.scores) if done.scores else None,
        context.held_out_file,
    )


def _answers_on_nq_pages(source: Source, answers: Mapping[int, Answer]) -> Iterator[TextAnswer]:
    for page in read_examples(source):
        if answer := answers.get(page.example_id):
            asked = (shown_id(page.example_id), page.question, str(source))
            yield outputs.text_answer(*asked, _document(page), answer)


def _document(page: Example) -> Document:
    """NQ's pages have lost their spacing, so it is guessed."""
    words = [word or " " for word in page.words]
    shown = [shown_tag(word) or "".join(spelling(words, None, n)) for n, word in enumerate(words)]
    return Document(words, shown, page.candidates)
