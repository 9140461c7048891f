"""The checkpoints that a finished training leaves: they go once its model is whole and safe."""

import os

from nq.inference._folder_files import DEV, INFO, THRESHOLDS, WEIGHTS
from nq.inference.model_folder import is_model_folder, read_info
from nq.pipeline.dev import KEPT_NOTE
from nq.pipeline.training.job import STATE
from nq.system import checksums, console, drive, files, overwriting


def remove(model_dir: str) -> None:
    if not _remove_once_safe(model_dir):
        console.notice(
            f"{os.path.join(model_dir, STATE, 'checkpoints')} stays until Drive has uploaded the"
            " model; nq.notebook.flush_drive() then deletes it, as does this command after"
            f" {drive.UPLOAD_SECONDS // 60} minutes"
        )
    files.remove_leftovers(os.path.join(model_dir, STATE), ".+")


def use_or_remove(model_dir: str) -> None:
    """Before a command that trains: a model that is lost in part counts as unfinished again.

    A disconnect from Drive does that. It loses large files, and keeps small ones written later.
    """
    checkpoints = os.path.join(model_dir, STATE, "checkpoints")
    if not (is_model_folder(model_dir) and files.names_in(checkpoints)):
        return
    info_path, weights = os.path.join(model_dir, INFO), os.path.join(model_dir, WEIGHTS)
    info = read_info(model_dir) if files.size(info_path) else None
    listed = info.checksums if info else {}
    needed = [os.path.join(model_dir, name) for name in listed if not name.startswith(f"{DEV}/")]
    lost = [path for path in (info_path, *needed) if not (files.exists(path) and files.size(path))]
    changed = weights not in lost and checksums.mismatch(weights, listed.get(WEIGHTS), INFO)
    if not (lost or changed):
        _remove_once_safe(model_dir)
        return
    problem = f"{lost[0]}: is missing or empty" if lost else changed
    console.notice(f"{problem}; the model is made again from its checkpoint")
    if changed:  # They may be the user's.
        overwriting.set_aside_files(model_dir, [WEIGHTS], "weights", "were cut off or edited")
    if info and info.tuned_on:
        overwriting.set_aside_files(model_dir, [THRESHOLDS], "thresholds", "came from nq.tune")
    files.remove(info_path)


def _remove_once_safe(model_dir: str) -> bool:
    state = [os.path.join(model_dir, STATE, name) for name in ("checkpoints", "best", KEPT_NOTE)]
    return drive.remove_once_safe(state, [os.path.join(model_dir, n) for n in (WEIGHTS, INFO)])
