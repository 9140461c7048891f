"""The files of a pretrained model, from a folder or from Hugging Face."""

import contextlib
import functools
import os

import msgspec

from nq.system import checksums, files
from nq.system.errors import MachineError, NqError

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def pretrained_file(source: str, name: str, revision: str | None = None) -> str:
    """The path of one file of `source`, which is a folder or a name on Hugging Face."""
    source = os.path.expanduser(source)
    if _is_folder(source):
        path = os.path.join(source, name)
        if not files.exists(path):
            raise NqError(f"{path}: no such file")
        return path
    return _download(source, name, revision)


def _optional_file(source: str, name: str, revision: str | None = None) -> str | None:
    try:
        return pretrained_file(source, name, revision)
    except MachineError:
        raise
    except NqError:
        return None


def weight_files(source: str, revision: str | None = None) -> list[str]:
    """The paths of its safetensors: one file, or the shards that an index lists."""
    try:
        return [pretrained_file(source, _WEIGHTS, revision)]
    except MachineError:
        raise
    except NqError as error:
        missing = error
    try:
        index = pretrained_file(source, _INDEX, revision)
    except NqError:
        if _has_only_pickles(os.path.expanduser(source), revision):
            raise NqError(
                f"{source}: has its weights only as pytorch_model.bin, a pickle, which can run code"
                " and needs PyTorch; load it once with transformers, call save_pretrained(FOLDER)"
                " on the model and its tokenizer, and pass --gin_param=\"Encoder.weights='FOLDER'\""
            ) from None
        raise missing from None
    try:
        shards = msgspec.json.decode(files.read_bytes(index), type=_Index).weight_map.values()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NqError(f"{index}: is not an index of weights: {error}") from None
    if not shards or any(os.path.basename(name) != name for name in shards):
        raise NqError(f"{index}: must list files of its own folder")
    return [pretrained_file(source, name, revision) for name in sorted(set(shards))]


def _is_folder(source: str) -> bool:
    return files.is_remote(source) or files.exists(source) or source.startswith(("/", "."))


def _has_only_pickles(source: str, revision: str | None) -> bool:
    if _is_folder(source):
        return any(files.exists(os.path.join(source, name)) for name in _PICKLES)
    import huggingface_hub

    with contextlib.suppress(Exception):  # The failed download is reported then.
        has = functools.partial(huggingface_hub.file_exists, source, revision=revision)
        return any(map(has, _PICKLES)) and not any(map(has, (_WEIGHTS, _INDEX)))
    return False


@functools.cache  # Each call asks the hub whether the file has changed.
def _download(source: str, name: str, revision: str | None) -> str:
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(source, name, revision=revision)
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise NqError(
            f"cannot download {name} of {source} ({type(error).__name__}); put the model's files"
            " in a folder, and pass --gin_param=\"Encoder.weights='FOLDER'\""
        ) from None


def revision_of(path: str, *more: str) -> str:
    """A downloaded file's commit, or else a hash of the file and of any `more` beside it."""
    snapshots, commit = os.path.split(os.path.dirname(path))
    is_download = os.path.basename(snapshots) == "snapshots"
    return commit if is_download else checksums.content_fingerprint([path, *more])
