"""gs:// paths, through TensorFlow's own client and a bucket on localhost."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests import mock_bucket
from tests.builders import ONE_PROCESS, ROOT, finish, start, weights_of

pytestmark = pytest.mark.long

MIB = 1 << 20
# With blocks of 1 MiB, this has about as many tensors to a block as BERT-large has with 64.
CHECKPOINT = """
import types, tensorflow as tf, tf_keras
from nq.training.checkpoints import Checkpoints, Progress
variables = [tf.Variable(tf.fill([30_000], float(n))) for n in range(50)]
weights = [
    types.SimpleNamespace(name=f"w{7 * n % 50}", variable=v) for n, v in enumerate(variables)
]
optimizer = tf_keras.optimizers.legacy.Adam()
optimizer._create_all_weights(variables)
model = types.SimpleNamespace(encoder_weights=lambda: weights, head_weights=list)
step = types.SimpleNamespace(model=model, optimizer=optimizer)
checkpoints = Checkpoints("gs://bucket/checkpoints", step, is_on_tpu=False)
checkpoints.save(Progress(step=1))
variables[9].assign(variables[0])
assert checkpoints.restore().step == 1 and variables[9][0] == 9
"""
READING = """
import resource
from nq.system import files
files.exists("gs://bucket/pages")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with files.reading("gs://bucket/pages") as file:
    while file.read(1 << 20):
        pass
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
"""


@pytest.fixture
def bucket(tmp_path):
    with mock_bucket.serving(tmp_path) as bucket:
        yield bucket


def test_a_run_in_a_bucket_equals_one_on_disk(bucket, finished_run, tiny, pages):
    for name, path in pages.items():
        bucket.put(f"{name}.jsonl", Path(path).read_bytes())
    remote = {name: f"gs://bucket/{name}.jsonl" for name in pages}
    environment = bucket.environment | ONE_PROCESS
    finish(start("run", environment, gin_file=tiny, output_dir="gs://bucket/run", **remote))
    weights = safetensors.numpy.load(bucket.objects["run/model/weights.safetensors"])
    np.testing.assert_equal(weights, weights_of(finished_run / "model"))
    assert bucket.objects["run/submission.csv"] == (finished_run / "submission.csv").read_bytes()


def test_a_checkpoint_is_fetched_once_to_check_it_and_once_to_load_it(bucket):
    environment = os.environ | bucket.environment | {"GCS_READ_CACHE_BLOCK_SIZE_MB": "1"}
    subprocess.run([sys.executable, "-c", CHECKPOINT], env=environment, cwd=ROOT, check=True)
    (data,) = (name for name in bucket.objects if ".data-" in name)
    assert len(bucket.objects[data]) > 16 * MIB
    assert bucket.bytes_sent[data] < 2.5 * len(bucket.objects[data])


@pytest.mark.slow
def test_the_tpu_build_does_not_keep_what_it_has_read(bucket, tpu_python):
    bucket.put("pages", bytes(1024 * MIB))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GCS_")}
    environment |= bucket.environment | {"TPU_LOAD_LIBRARY": "0"}
    grown = subprocess.check_output([tpu_python, "-c", READING], env=environment, cwd=ROOT)
    assert int(grown) < 200 and bucket.bytes_sent["pages"] == 1024 * MIB  # in MiB, and in bytes
