"""Writes and copies model folders. A kill at any point leaves the old settings or the new."""

import dataclasses
import os
import re
from importlib import metadata

import msgspec
import numpy as np

from nq.answers.outputs import EVIDENCE
from nq.config import describe
from nq.data.example import KEY_BYTES
from nq.data.records import mined
from nq.data.windowing.tokenizers import Vocabulary
from nq.inference import folder_files
from nq.inference.folder_files import (
    CONFIG,
    DEV,
    INFO,
    MEMBERS,
    QUESTIONS,
    THRESHOLDS,
    TOKENIZER,
    WEIGHTS,
)
from nq.inference.model_folder import ModelFolder, is_model_folder, read_info
from nq.recipes.recipe import Ensemble, Recipe
from nq.system import checksums, console, files, overwriting, stored
from nq.system.runtime import VERSION

# A stage's folder holds one of these from its first moment on.
_MARKS = (INFO, stored.STAMP_FILE, "training/settings.json", "stage.json", "nq-inputs.json")
_PACKAGES = ("tensorflow", "tensorflow-tpu", "tensorflow-text", "tf-models-official", "numpy")


def write_model_folder(
    folder: ModelFolder, unfitted: Recipe | Ensemble, staged: str | None = None
) -> None:
    """Writes the settings, and every checksum. The weights or members must be in place already.

    `staged` is what `begin_update` gave, and may hold new answers on dev.
    """
    staged = staged or begin_update(folder.path)
    listed = folder_files.checksums_in(folder.path, folder_files.all_names(folder.path))
    listed |= {
        f"{MEMBERS}/{name}": member.info.weights_fingerprint
        for name, member in folder.members.items()
    }
    info = msgspec.structs.replace(folder.info, checksums=listed)
    update_model_folder(dataclasses.replace(folder, info=info), unfitted, staged)


def begin_update(path: str) -> str:
    """An empty place for new files. Any update that a kill interrupted is finished or dropped."""
    if files.exists(folder_files.staging_folder(path)):
        listed = read_info(path).checksums if is_model_folder(path) else {}
        # The folder may be someone else's, so nothing is moved through a link.
        own = (name for name in listed if folder_files.is_own(os.path.join(path, name), path))
        folder_files.finish_update(path, {name: listed[name] for name in own})
    return folder_files.staging_folder(path)


def remove_leftovers(path: str) -> None:
    """What a kill left of an update, or of a copy of an ensemble's members."""
    begin_update(path)
    files.remove_leftovers(path, f"{MEMBERS}|{INFO}")


def update_model_folder(folder: ModelFolder, unfitted: Recipe | Ensemble, staged: str) -> None:
    """Replaces the settings, and any answers on dev that are staged, all in one step."""
    fitted = describe.changed_bindings(unfitted, folder.config)
    note = folder_files.FITTED if fitted else folder_files.NOT_FITTED
    # It has its own copy of the vocabulary, and the path would only show where it was trained.
    settings = describe.bindings(unfitted).items()
    kept = {key: value for key, value in settings if not key.endswith("Encoder.vocabulary_dir")}
    texts = {
        CONFIG: describe.gin_text(unfitted, kept),
        THRESHOLDS: note + describe.gin_text(folder.config, fitted),
    }
    for name, text in texts.items():
        files.write_bytes(os.path.join(staged, name), text.encode())
    packages = {"nq": VERSION} | {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }
    listed = folder.info.checksums | folder_files.checksums_in(staged, folder_files.STAGED_FILES)
    if not is_model_folder(folder.path):  # Nothing reads it yet, so model.json can come last.
        folder_files.finish_update(folder.path, listed)
    packages = folder.info.packages or packages
    info = msgspec.structs.replace(folder.info, packages=packages, checksums=listed)
    stored.write(folder.file(INFO), info)
    folder_files.finish_update(folder.path, listed)


def write_vocabulary(path: str, vocabulary: Vocabulary) -> None:
    for name, content in vocabulary.files.items():
        files.write_bytes(os.path.join(path, TOKENIZER, name), content)


def write_questions(path: str, *keys: bytes) -> None:
    """Each argument is joined keys: of its own records, and of the models that it learned from."""
    if joined := b"".join(keys):
        distinct = np.unique(np.frombuffer(joined, f"V{KEY_BYTES}"))
        files.write_bytes(os.path.join(path, QUESTIONS), distinct.tobytes())


def keep_tuned_thresholds(folder: ModelFolder) -> None:
    """Copies thresholds of nq.tune to superseded/, before they are fitted again."""
    if folder.info.tuned_on and files.exists(folder.file(THRESHOLDS)):
        target = os.path.join(overwriting.free_place(folder.path, "thresholds"), THRESHOLDS)
        files.copy(folder.file(THRESHOLDS), target)
        console.notice(f"{folder.path}: the earlier thresholds of nq.tune are in {target}")


def keep_edited_dev(folder: ModelFolder) -> None:
    """Copies edited answers on dev before they are replaced: beside the folder, for their text."""
    listed, (parent, own) = folder.info.checksums, os.path.split(folder.path.rstrip("/"))
    paths = {
        name: folder_files.current(folder.path, listed, name) for name in folder_files.DEV_FILES
    }
    present = {name: path for name, path in paths.items() if files.exists(path)}
    edited = [
        path for name, path in present.items() if checksums.mismatch(path, listed.get(name), INFO)
    ]
    if edited:
        target = overwriting.free_place(parent, f"{own}-{DEV}")
        for path in edited:
            files.copy(path, os.path.join(target, os.path.basename(path)))
        console.notice(f"{edited[0]} has changed since nq wrote it, and is kept in {target}")


def check_place(path: str, is_alone: bool) -> None:
    """Refuses a folder of the user's. Unless nq `is_alone` there, other names may be present."""
    if files.exists(path) and not files.is_folder(path):
        raise overwriting.refusal(path)
    if not _is_own_folder(path):
        names = (WEIGHTS, TOKENIZER, DEV, CONFIG, THRESHOLDS, QUESTIONS, "training")
        overwriting.check_unclaimed(path, None if is_alone else names)


def _is_own_folder(path: str) -> bool:
    thresholds = os.path.join(path, THRESHOLDS)
    notes = (folder_files.FITTED.strip().encode(), folder_files.NOT_FITTED.strip().encode())
    checkpoints = files.names_in(os.path.join(path, "training", "checkpoints"))
    return (
        any(files.exists(os.path.join(path, mark)) for mark in _MARKS)
        or any(map(mined.SHARD.fullmatch, files.names_in(path)))
        or any(re.fullmatch(r"step-\d+", name) for name in checkpoints)
        or (files.exists(thresholds) and files.read_bytes(thresholds).startswith(notes))
    )


def copy_model_folder(source: str, target: str) -> None:
    """Copies what prediction needs, and the evidence on dev unless it holds text."""
    staged = os.path.basename(folder_files.staging_folder(source))
    for name in (WEIGHTS, QUESTIONS, TOKENIZER, DEV, CONFIG, THRESHOLDS, staged, INFO):
        if files.exists(os.path.join(source, name)):
            files.copy(os.path.join(source, name), os.path.join(target, name))
    for name in files.names_in(os.path.join(source, MEMBERS)):
        copy_model_folder(os.path.join(source, MEMBERS, name), os.path.join(target, MEMBERS, name))
    begin_update(target)
    if files.exists(evidence := os.path.join(target, DEV, EVIDENCE)):
        with files.reading(evidence) as file:
            has_text = b'"question":""' not in file.readline()
        if has_text:
            files.remove(os.path.join(target, DEV))
