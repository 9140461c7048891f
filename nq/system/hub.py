"""The files of a pretrained model, from a folder or from Hugging Face."""

import contextlib
import functools
import os

import msgspec

from nq.system import checksums, files
from nq.system.errors import MachineError, MissingFile, NqError
from nq.system.retries import cause_of

_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_USE_FOLDER = "put the model's files in a folder, and pass --gin_param=\"Encoder.weights='FOLDER'\""
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
# Their main branches have only a pickle. The hub's bot has converted it in these pull requests.
# This goes by name, since a revision in a gin file would also hold for any other weights.
_SAFETENSORS_REVISIONS = {
    "microsoft/deberta-v3-xsmall": "refs/pr/4",
    "microsoft/deberta-v3-small": "refs/pr/4",
    "microsoft/deberta-v3-base": "refs/pr/4",
    "microsoft/deberta-v3-large": "refs/pr/4",
    "google/electra-small-discriminator": "refs/pr/2",
    "google/electra-base-discriminator": "refs/pr/4",
    "google/electra-large-discriminator": "refs/pr/2",
}


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def pretrained_file(source: str, name: str, revision: str | None = None) -> str:
    """The path of one file of `source`, which is a folder or a name on Hugging Face.

    It raises MissingFile only if the file, or the whole checkpoint, is known not to be there.
    """
    source = os.path.expanduser(source)
    if _is_folder(source):
        path = os.path.join(source, name)
        if not files.exists(path):
            raise MissingFile.at(path, "no such file")
        return path
    import huggingface_hub

    commit = _commit(source, revision)
    # The cache remembers which files a commit lacks, so that needs no network either.
    cached = huggingface_hub.try_to_load_from_cache(source, name, revision=commit)
    if cached is huggingface_hub._CACHED_NO_EXIST:
        raise MissingFile.at(source, f"has no {name}")
    return _download(source, name, commit)


def optional_file(source: str, name: str, revision: str | None = None) -> str | None:
    with contextlib.suppress(MissingFile):
        return pretrained_file(source, name, revision)
    return None


def weight_files(source: str, revision: str | None = None) -> list[str]:
    """The paths of its safetensors: one file, or the shards that an index lists."""
    try:
        return [pretrained_file(source, _WEIGHTS, revision)]
    except MissingFile as error:
        missing = error
    if not (index := optional_file(source, _INDEX, revision)):
        if _has_pickles(os.path.expanduser(source), revision):
            raise NqError.at(
                source,
                "has its weights only as pytorch_model.bin, a pickle, which can run code and needs"
                " PyTorch",
                "load it once with transformers, call save_pretrained(FOLDER) on the model and its"
                " tokenizer, and pass --gin_param=\"Encoder.weights='FOLDER'\"",
            )
        raise missing
    try:
        shards = msgspec.json.decode(files.read_text(index), type=_Index).weight_map.values()
    except msgspec.DecodeError as error:
        raise NqError.at(index, f"is not an index of weights: {error}") from None
    if not shards or any(os.path.basename(name) != name for name in shards):
        raise NqError.at(index, "must list files of its own folder")
    return [pretrained_file(source, name, revision) for name in sorted(set(shards))]


def revision_of(path: str, *more: str) -> str:
    """A downloaded file's commit, or else a hash of the file and of any `more` beside it."""
    snapshots, commit = os.path.split(os.path.dirname(path))
    is_download = os.path.basename(snapshots) == "snapshots"
    return commit if is_download else checksums.content_fingerprint([path, *more])


def _is_folder(source: str) -> bool:
    return files.is_remote(source) or files.exists(source) or source.startswith(("/", "."))


def _has_pickles(source: str, revision: str | None) -> bool:
    if _is_folder(source):
        return any(files.exists(os.path.join(source, name)) for name in _PICKLES)
    import huggingface_hub

    commit = _commit(source, revision)
    with contextlib.suppress(Exception):  # The missing safetensors are reported then.
        return any(huggingface_hub.file_exists(source, name, revision=commit) for name in _PICKLES)
    return False


@functools.cache
def _commit(source: str, revision: str | None) -> str:
    """A branch may move between two downloads, so a process keeps to the commit it first saw."""
    try:
        return revision_of(
            _download(source, _CONFIG, revision or _SAFETENSORS_REVISIONS.get(source))
        )
    except MachineError:
        raise
    except NqError as error:  # Then no file can be had, and the first that is needed says why.
        raise MissingFile(error.problem, error.cure, error.path) from None


def _download(source: str, name: str, revision: str | None) -> str:
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(source, name, revision=revision)
    except Exception as error:  # Its HTTP client and its Rust downloader share no base class.
        raise _explain(error, source, name, revision) from None


def _explain(error: BaseException, source: str, name: str, revision: str | None) -> NqError:
    from huggingface_hub import errors

    failed = f"cannot download {name} of {source}"
    if isinstance(error, errors.LocalEntryNotFoundError):  # It stands for any failed request.
        error = error.__cause__ or error
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return NqError(f"{failed}: it is gated; accept its terms on its page, and {_LOG_IN}")
    if isinstance(error, errors.RevisionNotFoundError):
        return NqError(f"{failed}: it has no revision {revision}")
    if isinstance(error, errors.HFValidationError):
        return NqError.at(source, "is neither a folder nor a model's name on Hugging Face")
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403):
        return NqError(
            f"{failed}: there is no such model or folder, or access is refused; check the name,"
            f" or for a private model {_LOG_IN}; or {_USE_FOLDER}"
        )
    if status == 404:  # A mirror may give no more than this.
        return MissingFile(f"{failed}: there is no such file; check the name, or {_USE_FOLDER}")
    if isinstance(error, errors.OfflineModeIsEnabled):  # The cache then stands for the hub.
        return MissingFile(
            f"{failed}: HF_HUB_OFFLINE is set, and it is not in the cache; {_USE_FOLDER}"
        )
    if status == 429:
        return MachineError(
            f"{failed}: the hub limits requests (429); wait a few minutes, or {_LOG_IN}"
        )
    if isinstance(error, OSError) and error.errno:  # The cache's disk is full, or read-only.
        return MachineError(f"{failed}: {error}; HF_HOME chooses the place for downloads")
    cause = f"HTTP {status}" if status else cause_of(error) or type(error).__name__
    return MachineError(
        f"{failed} ({cause}); run the same command again, set HF_HUB_OFFLINE=1 to use only what"
        f" is cached, or {_USE_FOLDER}"
    )
