"""Answers from a model folder, or from public weights."""

from collections.abc import Callable, Sequence

from nq.api import _calls
from nq.api._inputs import Path, Questions, Reading, path
from nq.api._results import PredictResult
from nq.asking.pages import DocumentCache, Page
from nq.asking.reply import Reply
from nq.config.resolve import GinFiles, GinParams, gin_arguments
from nq.data.documents.document import Document
from nq.data.readers.question_lists import QuestionList, question_texts
from nq.devices.connection import DeviceRequest
from nq.system import console

# Files, folders or globs; or what was read from a page
Pages = Path | Document | Sequence[Path | Document | Page]


@_calls.entry_point
def predict(
    input: Questions,
    output_dir: Path,
    *,
    model_dir: Path | None = None,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    max_examples: int | None = None,
    num_workers: int | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
) -> PredictResult:
    """Answers questions that each name their page. Without `model_dir`, public weights answer."""
    connected = _calls.connected(device)
    from nq.inference import predicting
    from nq.pipeline.run import open_model

    source = Reading(max_examples, num_workers, skip_bad_records).source("input", input)
    model = open_model(path(model_dir), *gin_arguments(gin_file, gin_param), allow_imports)
    folder = path(output_dir)
    return PredictResult(folder, source, predicting.predict(model, source, folder, connected))


def ask(
    question: str,
    page: Pages,
    *,
    model_dir: Path | None = None,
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
        top_k=top_k,
        gin_file=gin_file,
        gin_param=gin_param,
        skip_bad_records=skip_bad_records,
        allow_imports=allow_imports,
        device=device,
    )
    return reply


@_calls.entry_point
def ask_all(
    questions: QuestionList,
    page: Pages,
    *,
    model_dir: Path | None = None,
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
    connected = _calls.connected(device)
    from nq.asking.answerer import Answerer

    texts = question_texts(questions)
    pages = DocumentCache(skip_bad_records).pages(
        [page] if isinstance(page, Path | Document) else page
    )
    answerer = Answerer(path(model_dir), gin_file, gin_param, allow_imports, connected)
    replies, is_quiet = [], bool(on_reply) or len(texts) == 1
    with console.progress_bar("Asking", total=len(texts), disable=is_quiet) as bar:
        for reply in answerer.replies(texts, pages, top_k):
            replies.append(reply)
            bar.update()
            if on_reply:
                on_reply(reply)
    return replies
