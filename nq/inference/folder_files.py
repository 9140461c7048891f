"""A model folder's files: their names, their checksums, and reading them as someone else's."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping

from nq import migrate
from nq.answers import outputs
from nq.config import resolve
from nq.system import checksums, files
from nq.system.errors import Damaged, NqError, Untrusted

INFO = "model.json"
CONFIG, THRESHOLDS, WEIGHTS = "config.gin", "thresholds.gin", "weights.safetensors"
TOKENIZER, MEMBERS, DEV = "tokenizer", "members", "dev"
QUESTIONS = "trained-on.bin"  # the key of each question; see Example.key
DEV_FILES = tuple(f"{DEV}/{name}" for name in outputs.FILE_NAMES)
FITTED, NOT_FITTED = "# Fitted on dev, and read after config.gin.\n", "# Nothing was fitted.\n"
STAGED_FILES = (CONFIG, THRESHOLDS, *DEV_FILES)


def staging_folder(path: str) -> str:
    """New files wait here until model.json lists them, so that an update is one step."""
    return files.partial_path(path, "update")


def current(path: str, listed: Mapping[str, str], name: str) -> str:
    """The file that model.json lists. After a kill during an update, it is still staged."""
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
    with offering_cures():
        if damage := checksums.mismatch(current(path, listed, name), listed.get(name), INFO):
            raise damage


@contextlib.contextmanager
def offering_cures() -> Iterator[None]:
    """Adds to any damage that is found in a model folder what can be done about it."""
    try:
        yield
    except Damaged as error:
        is_fitted = os.path.basename(error.path or "") == THRESHOLDS
        refit = ", fit them with nq.tune --save," if is_fitted else ""
        cure = f"copy the model folder again{refit} or, {checksums.IF_DELIBERATE}"
        raise error.with_cure(cure) from None


def is_own(path: str, folder: str) -> bool:
    """Whether a file lies in the folder, once links are followed."""
    if "\0" in path:
        return False
    if files.is_remote(path) or files.is_remote(folder):
        return path.startswith(os.path.join(folder, "")) and ".." not in path[len(folder) :]
    # In Hugging Face's cache, all of a folder's files are links into one other folder.
    roots = (os.path.realpath(folder), os.path.dirname(os.path.realpath(f"{folder}/{INFO}")))
    is_in_cache = os.path.basename(roots[1]) == "blobs"
    return os.path.realpath(path).startswith(
        tuple(f"{root}/" for root in roots[: 2 if is_in_cache else 1])
    )


def read_settings(
    path: str, listed: Mapping[str, str], name: str, allow_imports: bool
) -> list[resolve.Binding]:
    """One of the folder's gin files, as data: it may be someone else's."""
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
    return migrate.without_dropped_settings(bindings)


def check_own(file: str, folder: str) -> None:
    if not is_own(file, folder):
        raise Untrusted.at(file, "lies outside the model folder")


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Gives the path to an error that has none, as when two settings do not work together."""
    try:
        yield
    except NqError as error:
        is_placed = error.path and error.path.startswith(os.path.dirname(path))
        raise error if is_placed else NqError.at(path, error) from None
