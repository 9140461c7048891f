"""Fits a recipe's thresholds and verifier on dev evidence, with no model.

python -m nq.tune --model_dir=runs/model --gold=nq-dev-all.jsonl.gz --metric=kaggle --save
python -m nq.tune --evidence=runs/dev/evidence.jsonl --gold=nq-dev-all.jsonl.gz \\
    --gin_file=recipes/ninth_place.gin --apply_to=runs/test/evidence.jsonl --output_dir=runs/tuned
"""

import dataclasses
from collections.abc import Sequence

from absl import flags

from nq import cli
from nq.system.errors import NqError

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


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    if not (options.evidence or options.model_dir):
        raise NqError("give --evidence, or a --model_dir that was trained with --dev")
    if (options.save and not options.model_dir) or (options.apply_to and not options.output_dir):
        raise NqError("--save needs --model_dir, and --apply_to needs --output_dir")
    from nq.answers import outputs
    from nq.answers.decide import Decider
    from nq.answers.evidence import EvidenceFile
    from nq.answers.scoring.evaluation import as_answered
    from nq.answers.scoring.predictions import read_gold
    from nq.inference import model_folder
    from nq.pipeline import tuning
    from nq.recipes.loading import load

    settings = (options.gin_file, options.gin_param)
    if options.model_dir:
        opened = model_folder.open_to_refit if options.save else model_folder.open_model_folder
        folder = opened(options.model_dir, *settings, options.allow_imports)
        if any(settings):
            tuning.report_unused_settings(
                opened(options.model_dir, (), (), folder.is_trusted), folder
            )
        decider, path = folder.decider, options.evidence or folder.dev_evidence().path
    else:
        decider, path = load(Decider, *settings), options.evidence
    decider = dataclasses.replace(decider, metric=options.metric or decider.metric)
    source, asked = as_answered(cli.source(options, "gold"), [path]), cli.source(options, "input")
    if not options.apply_to:
        cli.report_unused(options, "without --apply_to", "input")
    pages = asked and as_answered(asked, [options.apply_to]) if options.apply_to else source
    if options.output_dir:
        outputs.results_in(options.output_dir, pages).check()
    gold = read_gold(source)
    fitted = tuning.tune(decider, path, gold, options.folds, source)
    if options.save:
        tuning.save_decider(folder, fitted, path, gold, source)
    if options.output_dir:
        found = EvidenceFile(options.apply_to or path)
        evidence = tuning.evidence_with_text(
            found.by_id().values(), found.path, pages or source, fitted
        )
        tuning.write_answers(options.output_dir, evidence, fitted, pages)


if __name__ == "__main__":
    COMMAND.run(main)
