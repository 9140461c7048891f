"""A model folder, written for use without nq."""

from typing import Literal, get_args

from nq.api import _calls
from nq.api._inputs import Path, path
from nq.config.resolve import GinFiles, GinParams, gin_arguments
from nq.system import checksums, console, disk, files
from nq.system.errors import NqError

Format = Literal["saved_model", "safetensors"]


@_calls.entry_point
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
    _calls.keep_tpu_usable()
    from nq.inference.model_folder import WEIGHTS, open_model_folder

    model = open_model_folder(path(model_dir), *gin_arguments(gin_file, gin_param), allow_imports)
    target = path(output_dir)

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
