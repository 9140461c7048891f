"""`tf.custom_gradient`, without its leak.

TensorFlow registers each traced gradient for ever, and so holds the graph, the weights and the
optimizer's state. Here the graph owns the gradient, and the registry refers to it weakly.
"""

import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops


def custom_gradient(function: Callable[..., tuple]) -> Callable[..., tf.Tensor]:
    return without_leak(tf.custom_gradient(function))


def without_leak(function: Callable) -> Callable:
    """For any function that uses `tf.custom_gradient`, as a strategy's `all_reduce` does."""

    @tf.autograph.experimental.do_not_convert
    def call(*inputs: Any) -> Any:
        if tf.executing_eagerly():
            return function(*inputs)
        listed = ops.gradient_registry._registry
        before = set(listed)
        outputs = function(*inputs)
        for name in set(listed) - before:
            if name.startswith("CustomGradient-"):
                _hand_to_graph(listed, name, ops.get_default_graph())
        return outputs

    return call


def _hand_to_graph(listed: dict, name: str, graph: tf.Graph) -> None:
    gradient = listed[name]["type"]
    graph.nq_gradients = [*getattr(graph, "nq_gradients", ()), gradient]
    pointer: Any = weakref.ref(gradient, lambda _: listed.pop(name, None))
    listed[name]["type"] = lambda *arguments: pointer()(*arguments)
