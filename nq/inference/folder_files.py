"""A model folder's files: their names, their checksums, and reading them as someone else's."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping

from nq.answers import outputs
from nq.config import resolve
from nq.system import checksums, files
from nq.system.errors import Damaged, NqError, Untrusted

INFO = "model.json"
CONFIG, THRESHOLDS, WEIGHTS = "config.gin", "thresholds.gin", "weights.safetensors"
TOKENIZER, MEMBERS, DEV = "tokenizer", "members", "dev"
QUESTIONS = "trained-on.bin"  # the key of each question; see Example.key
DEV_FILES = tuple(f"{DEV}/{name}" for name in outputs.FILE_NAMES)
STAGED_FILES = (CONFIG, THRESHOLDS, *DEV_FILES)


def staging_folder(path: str) -> str:
    return files.partial_path(path, "update")


def current(path: str, listed: Mapping[str, str], name: str) -> str:
    """Where the file that model.json means is."""
    staged = os.path.join(staging_folder(path), name)
    is_staged = (
        name in listed and files.exists(staged) and checksums.of_file(staged) == listed[name]
    )
    return staged if is_staged else os.path.join(path, name)


def finish_update(path: str, listed: Mapping[str, str]) -> None:
    """Moves the staged files that are listed into place, and drops any others."""
    if not files.exists(staging_folder(path)):
        return
    for name in STAGED_FILES:
        if (staged := current(path, listed, name)) != os.path.join(path, name):
            files.rename(staged, os.path.join(path, name))
    files.remove(staging_folder(path))


def checksums_in(folder: str, names: Iterable[str]) -> dict[str, str]:
    paths = {name: os.path.join(folder, name) for name in names}
    return {name: checksums.of_file(path) for name, path in paths.items() if files.exists(path)}


def all_names(path: str) -> list[str]:
    vocabulary = (name for name in files.names_in(os.path.join(path, TOKENIZER)) if name[0] != ".")
    return [WEIGHTS, QUESTIONS, *(f"{TOKENIZER}/{name}" for name in vocabulary), *STAGED_FILES]


def check(path: str, listed: Mapping[str, str], name: str) -> None:
    if problem := checksums.mismatch(current(path, listed, name), listed.get(name), INFO):
        raise damaged(current(path, listed, name), problem.problem)


def damaged(path: str, problem: str) -> Damaged:
    refit = ", fit them with nq.tune --save," if os.path.basename(path) == THRESHOLDS else ""
    cure = f"copy the model folder again{refit} or, {checksums.IF_DELIBERATE}"
    return Damaged.at(path, problem, cure)


def is_own(path: str, folder: str) -> bool:
    """Whether a file lies in the folder, once links are followed."""
    if "\0" in path:
        return False
    if files.is_remote(path) or files.is_remote(folder):
        return path.startswith(os.path.join(folder, "")) and ".." not in path[len(folder) :]
    # In Hugging Face's cache, all of a folder's files are links into one other folder.
    roots = (os.path.realpath(folder), os.path.dirname(os.path.realpath(f"{folder}/{INFO}")))
    is_in_cache = os.path.basename(roots[1]) == "blobs"
    return os.path.realpath(path).startswith(tuple(f"{one}/" for one in roots[: 1 + is_in_cache]))


def read_settings(
    path: str, listed: Mapping[str, str], name: str, allow_imports: bool
) -> list[resolve.Binding]:
    own = current(path, listed, name)

    def check_included(file: str) -> None:
        if file != own or name not in listed:
            check_own(file, path)
        elif not is_own(file, path):  # With a checksum, it may lie anywhere.
            check(path, listed, name)

    if not files.exists(own):
        check(path, listed, name)
    try:
        bindings = resolve.read_stored(own, None if allow_imports else check_included)
    except Untrusted:
        raise
    except NqError:
        check(path, listed, name)  # Damage is the likelier cause.
        raise
    check(path, listed, name)
    return bindings


def check_own(file: str, folder: str) -> None:
    if not is_own(file, folder):
        raise Untrusted.at(file, "lies outside the model folder")


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Settings that do not work together have no one line."""
    try:
        yield
    except NqError as error:
        is_placed = error.path and error.path.startswith(os.path.dirname(path))
        raise error if is_placed else NqError.at(path, error) from None
