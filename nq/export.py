"""Writes a model for use without nq: a SavedModel, or the encoder as a Hugging Face checkpoint.

python -m nq.export --model_dir=runs/model --output_dir=runs/served
"""

from collections.abc import Sequence

from absl import flags

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.path("model_dir", "One model's folder.", required=True)
COMMAND.path("output_dir", "A new folder.", required=True)
COMMAND.flag(
    flags.DEFINE_enum,
    "format",
    "saved_model",
    "A SavedModel holds the tokenizer, the model and the thresholds.",
    enum_values=["saved_model", "safetensors"],
)
COMMAND.gin_flags()
COMMAND.imports_flag()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.inference.model_folder import WEIGHTS, open_model_folder
    from nq.system import checksums, console, disk, files

    folder = open_model_folder(
        options.model_dir, options.gin_file, options.gin_param, options.allow_imports
    )

    def need() -> str:
        return f"about {disk.readable(files.size(folder.file(WEIGHTS)))}"

    with (
        disk.explaining_full(options.output_dir, need),
        files.new_folder(options.output_dir) as local,
    ):
        if options.format == "safetensors":
            from nq.exporting.checkpoint import export_checkpoint

            export_checkpoint(folder, local)
        else:
            from nq.exporting.saved_model import export_saved_model

            export_saved_model(folder, local)
        checksums.write_sha256sums(local)
    console.say(f"Wrote {options.output_dir}")


if __name__ == "__main__":
    COMMAND.run(main)
