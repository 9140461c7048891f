"""A Keras model as a LiteRT file, with its encoders' matrices in int8.

The converter gets the graph without the large weights, and they are put into its result. Given
BERT-large whole, it takes a minute and 9 GB, and rounds the head and the embeddings too.
"""

import contextlib
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.tools import flatbuffer_utils

from nq.modeling.model import QAModel
from nq.modeling.transformer import Weight
from nq.system import runtime
from nq.system.errors import NqError

_ALIGNMENT = 64


def convert(model: QAModel) -> bytearray:
    """It reads one window, as `input_ids` and `roles` of [1, length]."""
    matrices = {
        f"matrix_{number}": weight
        for number, weight in enumerate(model.encoder_weights())
        if len(weight.shape) == 2
    }
    lite = flatbuffer_utils.convert_bytearray_to_object(_without_matrices(model, matrices))
    graph, signature = lite.subgraphs[0], lite.signatureDefs[0]
    # A matrix that anything but a dense layer reads, as an embedding table is, stays in float.
    read_as_floats = {
        index
        for operator in graph.operators
        for place, index in enumerate(operator.inputs)
        if (flatbuffer_utils.opcode_to_name(lite, operator.opcodeIndex), place)
        != ("FULLY_CONNECTED", 1)
    }
    stored = []
    for given in [given for given in signature.inputs if given.name.decode() in matrices]:
        weight, tensor = matrices[given.name.decode()], graph.tensors[given.tensorIndex]
        array = weight.variable.numpy()
        array = array.reshape(weight.shape[::-1]).T if weight.is_transposed else array
        if given.tensorIndex not in read_as_floats:
            array = _quantized(array, tensor)
        tensor.buffer = len(lite.buffers)
        lite.buffers.append(buffer := schema.BufferT())
        buffer.offset = buffer.size = array.nbytes  # Any offset takes the room of the real one.
        stored.append((buffer, array))
        signature.inputs.remove(given)
    graph.inputs = [given.tensorIndex for given in signature.inputs]

    content = bytearray(len(flatbuffer_utils.convert_object_to_bytearray(lite)))
    for buffer, array in stored:
        content += bytes(-len(content) % _ALIGNMENT)
        buffer.offset = len(content)
        content += array.tobytes()
    header = flatbuffer_utils.convert_object_to_bytearray(lite)
    content[: len(header)] = header
    content += bytes(_ALIGNMENT)  # The kernels may read a little past a matrix.
    return content


def _without_matrices(model: QAModel, matrices: dict[str, Weight]) -> bytes:
    """The converted graph, in which each of `matrices` is one more input."""
    owners = {
        id(value): (layer, name)
        for layer in model.submodules
        for name, value in vars(layer).items()
        if isinstance(value, tf.Variable)
    }

    @tf.function(autograph=False)
    def read(input_ids: tf.Tensor, roles: tf.Tensor, **given: tf.Tensor) -> dict[str, tf.Tensor]:
        with contextlib.ExitStack() as patches:
            for key, weight in matrices.items():
                value = tf.transpose(given[key]) if weight.is_transposed else given[key]
                if id(weight.variable) in owners:
                    layer, name = owners[id(weight.variable)]
                    replacement = {name: tf.reshape(value, weight.variable.shape)}
                    patches.enter_context(mock.patch.dict(vars(layer), replacement))
            return model({"input_ids": input_ids, "roles": roles})

    window = tf.TensorSpec([1, None], tf.int32)
    specs = {key: tf.TensorSpec(weight.shape) for key, weight in matrices.items()}
    traced, holder = read.get_concrete_function(window, window, **specs), tf.Module()
    holder.rest = list(traced.variables)
    with runtime.quiet_unless_it_fails():
        with contextlib.suppress(ConverterError):  # Its message is the whole graph.
            return tf.lite.TFLiteConverter.from_concrete_functions([traced], holder).convert()
    raise NqError(
        "the model has an operation that LiteRT lacks, so it cannot run in int8",
        "set Hardware.precision='float32'",
    )


def _quantized(matrix: np.ndarray, tensor: schema.TensorT) -> np.ndarray:
    """[units, inputs], with a scale for each unit. LiteRT scales each position's inputs too."""
    scales = np.abs(matrix).max(axis=1).clip(min=1e-12) / 127
    tensor.type, tensor.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
    tensor.quantization.scale = scales
    tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)
    return np.rint(matrix / scales[:, None]).astype(np.int8)
