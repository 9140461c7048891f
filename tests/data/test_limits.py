"""NQ's largest pages are read, and what is past a limit is refused before it takes the memory."""

import gzip
import json
import resource
import subprocess
import sys

import pytest

from nq.answers.evidence import EvidenceFile
from nq.data.documents import limits
from nq.data.readers import formats
from tests.builders import ROOT, command, page, write_pages

CLEAN = json.loads(formats.to_kaggle_json(page("<P> a b </P>", long=0)))
SPAN = {"start_token": 0, "end_token": 4, "top_level": True}
MIB = gzip.compress(b"a" * (1 << 20))  # Gzip members can be joined, so a bomb is quick to make.


def changed(**fields):
    return json.dumps(CLEAN | fields).encode()


OVER = {
    "line": (lambda: gzip.compress(b'{"a": "') + MIB * 4096, "over the limit of 128 MiB"),
    "array item": (lambda: gzip.compress(b'[{"a": "') + MIB * 4096, "over the limit of 128 MiB"),
    "words": (lambda: changed(document_text="a " * limits.WORDS), "1,000,001 words"),
    "characters": (lambda: changed(question_text="?" * limits.CHARACTERS), "characters, which"),
    "values": (lambda: b'{"document_tokens": [' + b'{"token":""},' * 9_000_000, "JSON values"),
    "candidates": (lambda: changed(long_answer_candidates=[SPAN] * 100_001), "100,001 candidates"),
    "nested candidates": (lambda: changed(long_answer_candidates=[SPAN] * 101), "101 levels"),
    "nested lists": (lambda: b'{"a":' + b"[" * 1_000_000, "nested about a thousand levels"),
    "nested objects": (lambda: b"[" + b'{"a":' * 1_000_000, "nested about a thousand levels"),
}


def cap_memory_and_time():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.long
@pytest.mark.parametrize("name", OVER)
def test_past_a_limit_is_one_line_within_a_gigabyte(name, tmp_path):
    content, message = OVER[name]
    (tmp_path / "pages").write_bytes(content())
    (tmp_path / "s.csv").write_text("example_id,PredictionString\n")
    flags = [f"--input={tmp_path}/pages", f"--submission={tmp_path}/s.csv"]
    done = subprocess.run(
        [sys.executable, "-m", "nq.check_submission", *flags],
        env={"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)},
        preexec_fn=cap_memory_and_time,
        capture_output=True,
        text=True,
    )
    error = done.stderr.splitlines()[-1]
    assert error.startswith(f"Error: {tmp_path}/pages:1: ") and message in error
    assert done.returncode == 1 and "Traceback" not in done.stderr


def test_the_largest_and_oddest_pages_are_trained_on_and_answered(finished_run, tiny, tmp_path):
    largest = "<P> " + "fox " * 13 + "</P> "
    examples = [
        page(largest * 7999 + "<P> " + "owl " * 4013 + "</P>", long=7999, example_id=1),
        page("<P> fox </P>", "why " * 5000, long=0, shorts=[(1, 2)], example_id=2),
        page("<Blink> <P> 東京  Москва \u2009 a\u00a0b 🦊 </P> </Blink>", long=0, example_id=3),
        page("", example_id=4),
        page("no candidates", example_id=5),
        page("no candidates", example_id=6),
    ]
    assert (len(examples[0].words), len(examples[0].candidates)) == (124_000, 8000)
    path = write_pages(tmp_path / "pages", examples)
    command("create_tfrecords", input=path, output_dir=tmp_path / "records", gin_file=tiny)
    assert json.loads((tmp_path / "records/manifest.json").read_text())["unreachable"] == {}
    params = ["MAX_LENGTH=512", "STRIDE=440"]
    model = finished_run / "model"
    command("predict", model_dir=model, input=path, output_dir=tmp_path, gin_param=params)
    evidence = list(EvidenceFile(str(tmp_path / "evidence.jsonl")))
    assert [one.read for one in evidence] == [((0, 8000),), ((0, 1),), ((0, 1),), (), (), ()]
    assert evidence[2].answer.long == examples[2].label.long
