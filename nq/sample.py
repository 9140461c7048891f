"""Writes generated pages in Kaggle's format: train.jsonl, dev.jsonl and test.jsonl.

python -m nq.sample --output_dir=runs/pages
"""

import os
from collections.abc import Iterator, Sequence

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
    from nq.data.readers import formats, synthetic
    from nq.system import checksums, console
    from nq.system.overwriting import Results

    counts = {"train": options.pages, "dev": options.pages // 20, "test": options.pages // 20}
    seeds = {f"{name}.jsonl": seed for seed, name in enumerate(counts)}

    def lines(name: str) -> Iterator[bytes]:
        pages = synthetic.generate(counts[name.removesuffix(".jsonl")], seeds[name])
        return (formats.to_kaggle_json(page) + b"\n" for page in pages)

    def is_the_same(path: str) -> bool:
        return checksums.of_file(path) == checksums.of_text(lines(os.path.basename(path)))

    with Results(options.output_dir, "pages", list(seeds), is_the_same).writing() as open_file:
        for name in seeds:
            open_file(name).writelines(lines(name))
    console.say(f"Generated {sum(counts.values()):,} pages in {options.output_dir}")


if __name__ == "__main__":
    COMMAND.run(main)
