"""Writes generated pages in Kaggle's format: train.jsonl, dev.jsonl and test.jsonl.

python -m nq.sample --output_dir=runs/pages
"""

import os
from collections.abc import Sequence

from absl import flags

from nq import cli

COMMAND = cli.Command(__doc__)
COMMAND.path("output_dir", "Where the three files go.", required=True)
COMMAND.flag(
    flags.DEFINE_integer,
    "pages",
    4000,
    "Training pages. Dev and test get a twentieth each.",
    lower_bound=20,
)


def main(arguments: Sequence[str]) -> None:
    options = COMMAND.parse(arguments)
    from nq.data import synthetic
    from nq.data.readers import formats
    from nq.system import console, files

    counts = {"train": options.pages, "dev": options.pages // 20, "test": options.pages // 20}
    for seed, (name, count) in enumerate(counts.items()):
        with files.writing(os.path.join(options.output_dir, f"{name}.jsonl")) as file:
            file.writelines(
                formats.to_kaggle_json(e) + b"\n" for e in synthetic.generate(count, seed)
            )
    console.say(f"Generated {sum(counts.values()):,} pages in {options.output_dir}")


if __name__ == "__main__":
    COMMAND.run(main)
