"""Runs recipes on the same data and settings, and puts their scores in one table and one plot.

python -m nq.compare --gin_file=standin.gin --output_dir=runs/table \\
    --train=train.jsonl --dev=dev.jsonl --test=labelled-test.jsonl
"""

import os
from collections.abc import Sequence

from absl import flags

from nq import cli
from nq.system.errors import NqError

DEFAULT_RECIPES = (
    *(
        "best_v2",
        "second_place",
        "second_place_published",
        "baseline",
        "first_place",
        "third_place",
    ),
    *("fourth_place", "sixth_place", "seventh_place", "eighth_place", "ninth_place"),
)
COMMAND = cli.Command(__doc__)
COMMAND.path("output_dir", "Gets a run for each recipe and seed, and the results.", required=True)
COMMAND.flag(
    flags.DEFINE_multi_string,
    "recipe",
    [],
    "A recipe's gin file, read before any --gin_file. The others are compared with the first."
    " By default: recipes/best_v2.gin, each solution's recipe and the baseline.",
)
COMMAND.paths("train", "Labelled pages to train on.", required=True)
COMMAND.paths("dev", "Labelled pages, for fitting the thresholds.", required=True)
COMMAND.paths("test", "Labelled pages that nothing is fitted on.")
COMMAND.paths("squad", "SQuAD, for recipes that train on it first.")
COMMAND.flag(flags.DEFINE_integer, "seeds", 1, "Runs of each recipe.", lower_bound=1)
COMMAND.flag(flags.DEFINE_bool, "report_only", False, "Run nothing; report the finished runs.")
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.reading_flags()
_NOT_PASSED_ON = {"output_dir", "recipe", "seeds", "report_only", "gin_file", "gin_param"}


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.experiments import comparisons
    from nq.experiments.comparisons import entries_for
    from nq.experiments.ranking import Questions
    from nq.system import console, runtime
    from nq.system.overwriting import Results

    # The TPU is for the runs. This process needs TensorFlow for files alone.
    environment = dict(os.environ)
    runtime.leave_local_tpu_alone()
    results = Results(
        options.output_dir, "results", ["results.md", "results.png"], comparisons.is_ours
    )
    results.check()
    recipes = options.recipe or [f"recipes/{name}.gin" for name in DEFAULT_RECIPES]
    entries = entries_for(recipes, options.gin_file, options.gin_param, options.output_dir)
    sources = {name: cli.source(options, name) for name in ("dev", "test")}
    gold = {name: Questions(source) for name, source in sources.items() if source}
    _ = [questions.gold for questions in gold.values()]  # Bad labels stop it before any run.
    passed_on, rows, failures = cli.passed_on(options, _NOT_PASSED_ON), [], []
    for entry in entries:
        finished = {}
        for seed in range(options.seeds):
            if not options.report_only and (error := entry.train(seed, passed_on, environment)):
                failures.append(f"{entry.name}: {error}")
            elif result := entry.result(seed, gold):
                finished[seed] = result
        if finished:
            rows.append(comparisons.Row(entry.name, finished))
    if rows:
        text = comparisons.markdown(rows, [entry.run for entry in entries])
        results.write(text.encode(), comparisons.png(rows))
        console.say(f"\n{text}\nWrote results.md and results.png in {options.output_dir}")
    if failures or not rows:
        raise NqError("; ".join(failures) or f"{options.output_dir}: holds no finished run")


if __name__ == "__main__":
    COMMAND.run(main)
