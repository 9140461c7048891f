"""Combines evidence files from any recipes and tokenizers into one set of answers.

python -m nq.ensemble --method=mean --fit_weights --gold=nq-dev-all.jsonl.gz \\
    --dev_evidence=a/model/dev/evidence.jsonl --dev_evidence=b/model/dev/evidence.jsonl \\
    --evidence=a/evidence.jsonl --evidence=b/evidence.jsonl --output_dir=runs/ensemble
"""

import dataclasses
from collections.abc import Sequence

from absl import flags

from nq import cli
from nq.system.errors import NqError

METHODS = {
    "vote": "MajorityVote",
    "mean": "WeightedMean",
    "logits": "LogitSum",
    "sigmoids": "SigmoidSum",
}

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
    enum_values=list(METHODS),
)
COMMAND.flag(flags.DEFINE_list, "weights", None, "One for each member, such as 2,1.")
COMMAND.flag(flags.DEFINE_bool, "fit_weights", False, "Search for the weights on dev.")
COMMAND.fitting_flags()
COMMAND.gin_flags()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.answers import outputs
    from nq.answers.blend import Blend
    from nq.answers.scoring.evaluation import as_answered
    from nq.answers.scoring.predictions import read_gold
    from nq.data.readers.reading import Source
    from nq.pipeline import tuning
    from nq.recipes.loading import load
    from nq.system import files

    paths = files.expand(options.evidence or options.dev_evidence or ())
    dev_paths = files.expand(options.dev_evidence or ()) or (paths if options.gold else [])
    if not paths or not (options.output_dir or options.gold):
        raise NqError("give each member's --evidence, and --output_dir or --gold")
    if (dev_paths or options.fit_weights) and not (options.gold and len(dev_paths) == len(paths)):
        raise NqError("fitting needs --gold, and one --dev_evidence for each --evidence")
    if not options.gold:
        cli.report_unused(options, "without --gold", "metric", "folds", "skip_bad_records")
    if not options.output_dir:
        cli.report_unused(options, "without --output_dir", "input")
    settings = list(options.gin_param)
    settings += [f"Blend.combiner = @{METHODS[options.method]}()"] if options.method else []
    settings += ["Blend.fit_weights = True"] if options.fit_weights else []
    settings += [f"Decider.metric = {options.metric!r}"] if options.metric else []
    blend = load(Blend, options.gin_file, settings)
    if options.weights:
        try:
            weights = tuple(map(float, options.weights))
        except ValueError:
            raise NqError(
                f"--weights={','.join(options.weights)}: give numbers, such as 2,1"
            ) from None
        blend = dataclasses.replace(
            blend, combiner=dataclasses.replace(blend.combiner, weights=weights)
        )
    labelled = as_answered(cli.source(options, "gold"), dev_paths) if dev_paths else None
    asked = cli.source(options, "input")
    pages = as_answered(asked, paths) if asked else labelled if paths == dev_paths else None
    if options.output_dir:
        outputs.results_in(options.output_dir, pages).check()

    def read(paths: Sequence[str], source: Source | None) -> dict:
        return tuning.packed_with_text(tuning.read_packed(paths), paths, source, blend)

    if labelled:
        found = read(dev_paths, labelled)
        blend = tuning.fit_blend(blend, dev_paths, found, read_gold(labelled), options.folds)
    if options.output_dir:
        if paths != dev_paths:
            found = read(paths, pages)
        evidence = blend.combine_lazily(blend.unpack(found.values()))
        tuning.write_answers(options.output_dir, evidence, blend.decider, pages)


if __name__ == "__main__":
    COMMAND.run(main)
