"""Writes and copies model folders. A kill at any point leaves the old settings or the new."""

import dataclasses
import os
from importlib import metadata

import msgspec

import nq
from nq.config import describe
from nq.data.windowing.tokenizers import Vocabulary
from nq.inference import _folder_files, _unlisted_files
from nq.inference._folder_files import CONFIG, DEV, INFO, MEMBERS, THRESHOLDS, TOKENIZER, WEIGHTS
from nq.inference.model_folder import ModelFolder, is_model_folder, read_info
from nq.recipes.ensemble import Ensemble
from nq.recipes.recipe import Recipe
from nq.system import files, stored

_PACKAGES = ("tensorflow", "tensorflow-tpu", "tensorflow-text", "tf-models-official", "numpy")


def write_model_folder(
    folder: ModelFolder, unfitted: Recipe | Ensemble, staged: str | None = None
) -> None:
    """Writes the settings, and every checksum. The weights or members must be in place already.

    `staged` is what `begin_update` gave, and may hold new answers on dev.
    """
    staged = staged or begin_update(folder.path)
    listed = _folder_files.checksums_in(folder.path, _folder_files.all_names(folder.path))
    listed |= {
        f"{MEMBERS}/{name}": one.info.weights_fingerprint for name, one in folder.members.items()
    }
    info = msgspec.structs.replace(folder.info, checksums=listed)
    update_model_folder(dataclasses.replace(folder, info=info), unfitted, staged)


def begin_update(path: str) -> str:
    """An empty place for new files. Any update that a kill interrupted is finished or dropped."""
    if files.exists(_folder_files.staging_folder(path)):
        listed = read_info(path).checksums if is_model_folder(path) else {}
        # The folder may be someone else's, so nothing is moved through a link.
        own = (name for name in listed if _folder_files.is_own(os.path.join(path, name), path))
        _folder_files.finish_update(path, {name: listed[name] for name in own})
    return _folder_files.staging_folder(path)


def update_model_folder(folder: ModelFolder, unfitted: Recipe | Ensemble, staged: str) -> None:
    """Replaces the settings, and any answers on dev that are staged, all in one step."""
    fitted = describe.changed_bindings(unfitted, folder.config)
    note = _unlisted_files.FITTED if fitted else _unlisted_files.NOT_FITTED
    texts = {
        CONFIG: describe.gin_text(unfitted),
        THRESHOLDS: note + describe.gin_text(folder.config, fitted),
    }
    for name, text in texts.items():
        files.write_bytes(os.path.join(staged, name), text.encode())
    packages = {"nq": nq.__version__} | {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }
    listed = folder.info.checksums | _folder_files.checksums_in(staged, _folder_files.STAGED_FILES)
    if not is_model_folder(folder.path):  # Nothing reads it yet, so model.json can come last.
        _folder_files.finish_update(folder.path, listed)
    packages = folder.info.packages or packages
    info = msgspec.structs.replace(folder.info, packages=packages, checksums=listed)
    stored.write(folder.file(INFO), info)
    _folder_files.finish_update(folder.path, listed)


def write_vocabulary(path: str, vocabulary: Vocabulary) -> None:
    for name, content in vocabulary.files.items():
        files.write_bytes(os.path.join(path, TOKENIZER, name), content)


def copy_model_folder(source: str, target: str) -> None:
    """Copies what prediction needs, and the evidence on dev."""
    staged = os.path.basename(_folder_files.staging_folder(source))
    for name in (WEIGHTS, TOKENIZER, MEMBERS, DEV, CONFIG, THRESHOLDS, staged, INFO):
        if files.exists(os.path.join(source, name)):
            files.copy(os.path.join(source, name), os.path.join(target, name))
    begin_update(target)
