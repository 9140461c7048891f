"""Writes what a release stores for SQuAD files. Run it as tests/released/pin.py says:

python -m tests.released.pin_squad FOLDER
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.builders import command
from tests.released import runs
from tests.tiny_checkpoints import write_checkpoint

SOUND = {"gin_file": runs.TINY, "gin_param": "MAX_STEPS=3"} | dict.fromkeys(
    runs.PAGES, "sound.json"
)
SHIFTED = {"gin_file": runs.TINY, "gin_param": "MAX_STEPS=3", "train": "shifted.json"}


def squad(shift):
    """Its blank lines and its Japanese are what later releases number in another way."""
    paragraphs = []
    for year in range(1850, 1862):
        context = f"The mill of 東京都 is old.\n\nThe mill was built in {year} of brick."
        answer = {"text": str(year), "answer_start": context.index(str(year)) - shift}
        question = {"id": str(year), "question": "When was it built?", "answers": [answer]}
        paragraphs.append({"context": context, "qas": [question]})
    return json.dumps({"data": [{"title": "Mill", "paragraphs": paragraphs}]})


def store():
    write_checkpoint(Path("checkpoint"), "bert")
    Path("sound.json").write_text(squad(0))
    Path("shifted.json").write_text(squad(3))
    command("run", output_dir="sound", **SOUND)
    command("run", output_dir="shifted", **SHIFTED)
    # Right answers, since a model of three steps has too few to show a change of positions.
    from nq.data.reading import Source, read_examples

    rows = ["example_id,PredictionString"]
    for page in read_examples(Source.of("sound.json")):
        for kind, span in (("long", page.label.long), ("short", page.label.shorts[0])):
            rows.append(f"{page.example_id}_{kind},{span.start}:{span.end}")
    Path("right.csv").write_text("\n".join(rows))
    for folder in [*Path().rglob("tensorboard"), *Path().rglob("hparams")]:  # They name the host.
        shutil.rmtree(folder)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store()
        shutil.make_archive(str(target / "squad"), "xztar")
