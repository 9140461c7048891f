"""Trains and predicts a few steps of a tiny generated model, with no data and no download.

python -m nq.check_device --tpu=local

It fails if the device that was asked for is not the one used. Paste its output into a bug report.
"""

from collections.abc import Sequence

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.device_flags()
COMMAND.path("scratch_dir", "For its files, which it deletes. A remote TPU needs one on gs://.")


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.devices import connection
    from nq.system import console

    console.say(connection.describe_machine())
    options.require_tpu |= options.tpu not in (None, "off")
    device = cli.device(options)
    from nq.pipeline.device_check import check

    check(device, options.scratch_dir)


if __name__ == "__main__":
    COMMAND.run(main)
