"""Runs a grid or a random search over gin settings, and ranks them by their score on dev.

python -m nq.sweep --gin_file=sweeps/empty_share.gin --output_dir=runs/sweep \\
    --train=simplified-nq-train.jsonl --dev=nq-dev-all.jsonl.gz
"""

import os
import shlex
from collections.abc import Sequence

from absl import flags

from nq import cli
from nq.system.errors import NqError

COMMAND = cli.Command(__doc__)
COMMAND.path("output_dir", "Gets the trials, their shared records and the results.", required=True)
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
    from nq.config import describe
    from nq.data.readers.input_log import fingerprinted_for
    from nq.experiments import sweep_results
    from nq.experiments.ranking import Questions
    from nq.experiments.sweeps import Trials
    from nq.recipes.loading import read_settings
    from nq.recipes.search_space import read_sweep
    from nq.system import console, runtime

    # The TPU is for the trials. This process needs TensorFlow for files alone.
    environment = dict(os.environ)
    runtime.leave_local_tpu_alone()
    trials = read_sweep(read_settings(options.gin_file, options.gin_param)).trials()
    given = (cli.source(options, name) for name in ("train", "dev", "squad"))
    sources = [fingerprinted_for(source, options.output_dir) for source in given]
    inputs = describe.fingerprint(
        [source and source.fingerprint for source in sources], options.holdout
    )
    train, dev, _ = sources
    runner = Trials(
        options.output_dir,
        options.gin_file,
        options.gin_param,
        cli.passed_on(options, _NOT_PASSED_ON),
        environment,
        inputs,
        dev=Questions(dev) if dev else None,
        trains_on_own=bool(train and train.own_paths == train.paths),
    )
    runner.check(trials)
    output = sweep_results.results_in(options.output_dir)
    output.check()
    runner.run_all(trials, options.shard_index, options.num_shards)

    results = [(trial, runner.result(trial)) for trial in trials]
    if not (finished := [(trial, own) for trial, own in results if own and not own.error]):
        raise NqError("no trial has finished")
    found = sweep_results.SweepResults(results, [runner.resolved(own) for own, _ in finished])
    output.write(found.as_csv(), found.png())
    folder = os.path.join(options.output_dir, "hparams")
    for trial, result in finished:
        sweep_results.write_hparams(folder, trial, result, runner.logs(trial))
    console.say(
        f"\nRanked by the {found.ranking.title} on dev, with thresholds fitted on it:\n\n"
        f"{found.table()}\n\n{found.ranking.conclusion()}\n"
        f"Wrote results.csv and results.png in {options.output_dir}. To see all trials:\n"
        f"tensorboard --logdir={shlex.quote(folder)}"
    )


if __name__ == "__main__":
    COMMAND.run(main)
