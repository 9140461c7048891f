"""Records to batches of static shape.

The shards were shuffled when they were written, so they are read in order. A run's place in the
data is then just its step.
"""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from nq.modeling import packing
from nq.system.runtime import on_this_host
from nq.training.batch_plan import BatchPlan

WEIGHT = "weight"  # 1 / (the real windows in the global batch), or 0 for padding
_PARSING_THREADS = 4


def training_batches(
    shards: Sequence[str],
    sizes: Mapping[str, int],
    plan: BatchPlan,
    first_step: int,
    context: tf.distribute.InputContext,
) -> tf.data.Dataset:
    """One element for each of this host's replicas in turn: [passes, windows a pass, size]."""
    stored = dict.fromkeys(sizes, tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True))
    local = plan.replicas // context.num_input_pipelines
    own = slice(context.input_pipeline_id * local, (context.input_pipeline_id + 1) * local)

    @tf.autograph.experimental.do_not_convert
    def parse(records: tf.Tensor) -> dict[str, tf.Tensor]:
        count = tf.shape(records)[0]
        batch = {
            name: tf.pad(
                tf.cast(values, tf.int32), [[0, 0], [0, sizes[name] - tf.shape(values)[1]]]
            )
            for name, values in tf.io.parse_example(records, stored).items()
        }
        batch[WEIGHT] = tf.fill([count, 1], 1 / tf.cast(count, tf.float32))
        slots = tf.range(count)
        if plan.lengths or plan.packed_rows:
            lengths = tf.math.count_nonzero(batch["roles"], axis=1, dtype=tf.int32)
        if plan.lengths:  # Longest first: a pass holds like lengths, and devices get like work.
            slots = tf.math.invert_permutation(tf.argsort(-lengths, stable=True))
        if plan.packed_rows:
            shape = (plan.packed_rows, plan.windows_per_pass, plan.passes * plan.replicas)
            slots, offsets = packing.arrange(lengths, sizes["roles"], *shape)
            batch[packing.OFFSET] = offsets[:, None]
        return {name: share(batch[name], slots, spec) for name, spec in specs.items()}

    def share(values: tf.Tensor, slots: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
        """Every device's first pass is filled before any second one."""
        passes, windows, size = spec.shape
        placed = tf.scatter_nd(slots[:, None], values, [passes * plan.replicas * windows, size])
        by_pass = tf.reshape(placed, [passes, plan.replicas, windows, size])
        return tf.transpose(by_pass[:, own], [1, 0, 2, 3])

    specs, options = batch_spec(sizes, plan), tf.data.Options()
    # The tuning thread sleeps for up to a minute at a time, and freeing an iterator waits for it.
    # That delayed the prediction after training by 19 to 28 s.
    options.autotune.enabled = False
    return (
        tf.data.TFRecordDataset(list(shards), buffer_size=8 << 20)
        .skip(first_step * plan.batch_size)
        .batch(plan.batch_size)
        .map(parse, num_parallel_calls=_PARSING_THREADS, deterministic=True)
        .unbatch()
        .prefetch(4 * local)
        .with_options(options)
    )


def batch_spec(sizes: Mapping[str, int], plan: BatchPlan) -> dict[str, tf.TensorSpec]:
    shape = [plan.passes, plan.windows_per_pass]
    sizes = {**sizes, packing.OFFSET: 1} if plan.packed_rows else sizes
    spec = {name: tf.TensorSpec([*shape, size], tf.int32) for name, size in sizes.items()}
    return spec | {WEIGHT: tf.TensorSpec([*shape, 1], tf.float32)}


def is_corrupt(shard: str) -> bool:
    """Whether a record fails its CRC. TensorFlow's own error does not say in which shard."""
    try:
        with on_this_host():
            tf.data.TFRecordDataset(shard).reduce(0, lambda count, _: count + 1)
    except tf.errors.DataLossError:
        return True
    return False
