"""Combines evidence files from any recipes and tokenizers into one set of answers.

python -m nq.ensemble --method=mean --fit_weights --gold=nq-dev-all.jsonl.gz \\
    --dev_evidence=a/model/dev/evidence.jsonl --dev_evidence=b/model/dev/evidence.jsonl \\
    --evidence=a/evidence.jsonl --evidence=b/evidence.jsonl --output_dir=runs/ensemble
"""

from absl import flags

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.paths("evidence", "Each member's evidence on the pages to answer; by default, dev's.")
COMMAND.paths("dev_evidence", "Each member's evidence on dev, in the same order.")
COMMAND.paths("gold", "The dev labels, for fitting.")
COMMAND.paths("input", "Your own questions behind --evidence, to write answers.csv for them.")
COMMAND.path("output_dir", "Where the answers go.")
COMMAND.flag(
    flags.DEFINE_enum,
    "method",
    None,
    "By default, Blend.combiner: mean.",
    enum_values=["vote", "mean", "logits", "sigmoids"],
)
COMMAND.flag(flags.DEFINE_list, "weights", None, "One for each member, such as 2,1.")
COMMAND.flag(flags.DEFINE_bool, "fit_weights", False, "Search for the weights on dev.")
COMMAND.fitting_flags()
COMMAND.gin_flags()

main = COMMAND.calling("ensemble")

if __name__ == "__main__":
    COMMAND.run(main)
