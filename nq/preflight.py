"""Estimates a recipe's memory, disk and time on a TPU, with no chip, no data and no network.

python -m nq.preflight --tpu_type=v5e-8 --gin_file=recipes/second_place.gin

It exits with 3 if the job does not fit. It uses the real TPU compiler if
tools/install_preflight.sh has installed it, and arithmetic otherwise.
"""

import os
from collections.abc import Sequence

from absl import flags

from nq import cli
from nq.system.errors import NqError

COMMAND = cli.Command(__doc__)
COMMAND.flag(flags.DEFINE_string, "tpu_type", "v5e-8", "v2, v3, v4, v5e, v5p or v6e, and a size.")
COMMAND.path("stage", "Check this training stage alone.")
COMMAND.path("records_dir", "Records of some NQ pages, to scale the size of an epoch from.")
COMMAND.flag(
    flags.DEFINE_integer, "host_cores", None, "The TPU host's; by default, 12.", lower_bound=1
)
COMMAND.gin_flags()


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.data.records.manifest import read_manifest
    from nq.devices.tpu_compiler import TpuType
    from nq.pipeline.run import load_run
    from nq.system import console, runtime

    tpu = TpuType.parse(options.tpu_type)
    run = load_run(options.gin_file, options.gin_param, reads_casing=False)
    runtime.prepare_tensorflow()
    runtime.leave_local_tpu_alone()
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # TensorFlow only writes the programs.
    from nq.pipeline.estimates.preflight import NQ_TRAIN_PAGES, Preflight

    windows = None
    if options.records_dir:
        manifest = read_manifest(options.records_dir)
        windows = manifest.epochs[0].windows * NQ_TRAIN_PAGES // sum(manifest.pages.values())
    obstacle = _why_no_compiler()
    console.say(f"Estimating by arithmetic: {obstacle}" if obstacle else "Asking the TPU compiler")
    run.estimate(Preflight(tpu, windows, bool(obstacle), options.host_cores), options.stage)


def _why_no_compiler() -> str | None:
    from nq.devices.tpu_compiler import compiler_python

    try:
        compiler_python()
    except NqError as error:
        return str(error)
    from nq.modeling.uncompiled import can_compile

    return None if can_compile() else "TensorFlow's TPU build cannot write the compiler's input"


if __name__ == "__main__":
    COMMAND.run(main)
