"""Our bytes are TensorFlow's."""

import numpy as np
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nq.data.records import tfrecords

IDS = st.lists(st.integers(0, 250_000) | st.sampled_from([0, 127, 128, 2**14]), min_size=1)


@settings(deadline=None)
@given(IDS, st.lists(st.integers(-(2**63), 2**63 - 1)))
@example([0, 2**14, 0, 0, 128, 2**21, 0] * 40, [])
def test_an_example_is_as_protobuf_writes_it(ids, numbers):
    theirs = tf.train.Example()
    for name, values in {"ids": ids, "élan": numbers, "a": [0]}.items():
        theirs.features.feature[name].int64_list.value.extend(values)
    ours = tfrecords.example({"ids": np.array(ids, np.int32)}, {"élan": numbers, "a": [0]})
    assert tf.train.Example.FromString(ours) == theirs
    assert len(ours) == theirs.ByteSize()


def test_a_file_is_as_tensorflow_writes_it(tmp_path):
    records = [b"", b"a", bytes(range(256)) * 300]
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record in records:
            writer.write(record)
    with open(tmp_path / "ours", "wb") as file:
        tfrecords.write(file, records)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
