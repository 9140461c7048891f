"""Runs a grid or a random search over gin settings, and ranks them by F1 on dev.

python -m nq.sweep --gin_file=sweeps/empty_share.gin --output_dir=runs/sweep \\
    --train=simplified-nq-train.jsonl --dev=nq-dev-all.jsonl.gz
"""

import os
from collections.abc import Sequence

from absl import flags

from nq import cli
from nq.system.errors import NqError

COMMAND = cli.Command(__doc__)
COMMAND.path("output_dir", "Gets the trials, their shared records and results.csv.", required=True)
COMMAND.paths("train", "Labelled pages to train on.", required=True)
COMMAND.paths("dev", "Labelled pages to rank the trials by.")
COMMAND.paths("squad", "SQuAD, for recipes that train on it first.")
COMMAND.flag(
    flags.DEFINE_integer, "num_shards", 1, "How many machines share the sweep.", lower_bound=1
)
COMMAND.flag(
    flags.DEFINE_integer, "shard_index", 0, "Which of them this is, from 0.", lower_bound=0
)
COMMAND.holdout_flag()
COMMAND.gin_flags()
COMMAND.device_flags()
COMMAND.reading_flags()
_NOT_PASSED_ON = {"output_dir", "num_shards", "shard_index", "gin_file", "gin_param"}


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    if not (options.dev or options.holdout):
        raise NqError("a sweep ranks its trials on dev; give --dev or --holdout")
    if options.shard_index >= options.num_shards:
        raise NqError("--shard_index must be below --num_shards")
    from nq.answers.decide import Decider
    from nq.config import describe, resolve
    from nq.data.readers.input_log import fingerprinted_for
    from nq.experiments import sweeps
    from nq.experiments.sweeps import Trials
    from nq.recipes.loading import read_settings
    from nq.recipes.search_space import Sweep
    from nq.system import console, runtime

    # The TPU is for the trials. This process needs TensorFlow for files alone.
    environment = dict(os.environ)
    runtime.leave_local_tpu_alone()
    bindings = read_settings(options.gin_file, options.gin_param)
    if not any(binding.name == "Sweep.parameters" for binding in bindings):
        raise NqError("give a sweep, such as --gin_file=sweeps/empty_share.gin")
    trials = resolve.build(Sweep, bindings).trials()
    given = (cli.source(options, name) for name in ("train", "dev", "squad"))
    sources = [fingerprinted_for(source, options.output_dir) for source in given]
    inputs = describe.fingerprint(
        [source and source.fingerprint for source in sources], options.holdout
    )
    passed_on = cli.passed_on(options, _NOT_PASSED_ON)
    runner = Trials(
        options.output_dir, options.gin_file, options.gin_param, passed_on, environment, inputs
    )
    runner.check(trials)
    sweeps.results_in(options.output_dir).check()
    runner.run_all(trials, options.shard_index, options.num_shards)

    results = [(trial, runner.result(trial)) for trial in trials]
    metric = resolve.build(Decider, bindings).metric
    ranked = sweeps.rank(results, metric)
    sweeps.results_in(options.output_dir).write(sweeps.as_csv(ranked))
    sweeps.write_hparams(os.path.join(options.output_dir, "hparams"), results)
    console.say(f"\n{sweeps.table(ranked)}\n")
    order = "Kaggle F1" if metric == "kaggle" else "the mean of long and short"
    console.say(f"F1 on dev, with thresholds fitted on it, ranked by {order}.")
    console.say("Long and short are nq_eval's; ± is a standard deviation over seeds.")
    console.say(f"Wrote results.csv and hparams/ in {options.output_dir}")
    if not any(setting.finished for setting in ranked):
        raise NqError("no trial has finished")


if __name__ == "__main__":
    COMMAND.run(main)
