"""Writes a model for use without nq: a SavedModel, or the encoder as a Hugging Face checkpoint.

python -m nq.export --model_dir=runs/model --output_dir=runs/served
"""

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

main = COMMAND.calling("export")

if __name__ == "__main__":
    COMMAND.run(main)
