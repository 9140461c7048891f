"""Savings for the tests' own process and, through startup/, for each one that they start."""

import functools
import gc
import os

import wrapt

EAGER = "NQ_TEST_EAGER"  # conftest.py sets it during a test that is marked `eager`.


@functools.cache  # A worker of xdist is both kinds of process.
def install():
    # TensorFlow makes millions of objects as it is imported and as it traces, and few are garbage.
    gc.set_threshold(100_000, 50, 100)
    # Hooks, so that nothing is imported sooner than it is for a user. At the first, TensorFlow
    # and Model Garden are loaded, and no model is made yet.
    wrapt.register_post_import_hook(lambda _: gc.freeze(), "nq.modeling.transformer")
    wrapt.register_post_import_hook(_train_eagerly, "nq.training.loop")
    wrapt.register_post_import_hook(_predict_eagerly, "nq.inference.forward")


def _train_eagerly(loop):
    """Tracing a tiny model's step takes as long as 25 eager steps."""
    import orbit

    traced = loop.Trainer.create_train_loop_fn

    def create_train_loop_fn(self):
        if EAGER in os.environ:
            return orbit.utils.create_loop_fn(self.train_step)
        return traced(self)

    loop.Trainer.create_train_loop_fn = create_train_loop_fn


def _predict_eagerly(forward):
    import tensorflow as tf

    traced = forward.Forward.step

    def step(self, length):
        function = traced(self, length)
        if EAGER in os.environ:
            return lambda *arrays: function.python_function(*map(tf.constant, arrays))
        return function

    forward.Forward.step = step
