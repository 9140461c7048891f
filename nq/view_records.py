"""Prints training windows as text, with their labels marked.

python -m nq.view_records --records_dir=runs/records --label=short --count=3
"""

import itertools
from collections.abc import Sequence

from absl import flags

from nq import cli
from nq.system.errors import NqError

LABELS = ["none", "yes", "no", "short", "long"]

COMMAND = cli.Command(__doc__)
COMMAND.path("records_dir", "Records from nq.create_tfrecords.", required=True)
COMMAND.flag(flags.DEFINE_integer, "count", 5, "How many windows.", lower_bound=1)
COMMAND.flag(flags.DEFINE_enum, "label", None, "Only windows with this one.", enum_values=LABELS)
COMMAND.flag(flags.DEFINE_integer, "example_id", None, "Only this page's windows.")
COMMAND.flag(flags.DEFINE_string, "id", None, "Only the windows of this question of your own.")
COMMAND.flag(flags.DEFINE_integer, "epoch", 1, "Which epoch's windows.", lower_bound=1)


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.data.example import OwnId
    from nq.data.records import viewer
    from nq.data.records.manifest import read_manifest
    from nq.system import console

    manifest = read_manifest(options.records_dir)
    pieces = viewer.read_pieces(options.records_dir, manifest)
    wanted = (
        window
        for window in viewer.read_windows(options.records_dir, manifest, options.epoch)
        if options.label in (None, viewer.label_of(window))
        and options.example_id in (None, window["example_id"][0])
        and (options.id is None or OwnId(options.id) == window["example_id"][0])
    )
    shown = [viewer.show(window, pieces) for window in itertools.islice(wanted, options.count)]
    if not shown:
        raise NqError.at(options.records_dir, f"epoch {options.epoch} has no such window")
    console.say("\n\n".join(shown))


if __name__ == "__main__":
    COMMAND.run(main)
