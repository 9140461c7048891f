"""Fits a recipe's thresholds and verifier on dev evidence, with no model.

python -m nq.tune --model_dir=runs/model --gold=nq-dev-all.jsonl.gz --metric=kaggle --save
python -m nq.tune --evidence=runs/dev/evidence.jsonl --gold=nq-dev-all.jsonl.gz \\
    --gin_file=recipes/ninth_place.gin --apply_to=runs/test/evidence.jsonl --output_dir=runs/tuned
"""

from absl import flags

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.paths("gold", "The dev labels.", required=True)
COMMAND.path("evidence", "Evidence on dev; by default, what training left in --model_dir.")
COMMAND.path("model_dir", "Take the decider from this model folder, and not from a recipe.")
COMMAND.flag(flags.DEFINE_bool, "save", False, "Replace the thresholds in --model_dir.")
COMMAND.path("apply_to", "Other evidence to answer with the fitted decider; by default, dev's.")
COMMAND.paths("input", "Your own questions behind --apply_to, to write answers.csv for them.")
COMMAND.path("output_dir", "Where those answers go.")
COMMAND.fitting_flags()
COMMAND.gin_flags()
COMMAND.imports_flag()

main = COMMAND.calling("tune")

if __name__ == "__main__":
    COMMAND.run(main)
