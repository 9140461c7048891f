"""A Keras model as a LiteRT file, with its encoders' matrices in int8.

The converter gets the graph without the large weights, and they are put into its result. Given
BERT-large whole, it takes a minute and 9 GB, and rounds the head and the embeddings too.
"""

import collections
import contextlib
import functools

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.tools import flatbuffer_utils

from nq.data.windowing.tokenizers import Vocabulary
from nq.data.windowing.windows import Role
from nq.modeling.model import QAModel
from nq.modeling.transformer import Weight
from nq.system import runtime
from nq.system.errors import NqError

_ALIGNMENT = 64
_PROBE_LENGTH = 128


def convert(model: QAModel, vocabulary: Vocabulary, max_length: int) -> bytearray:
    """The result reads `input_ids` and `roles` of [1, length]. `model` is of no use afterwards."""
    _smooth(model, _probe(vocabulary, min(max_length, _PROBE_LENGTH)))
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
        array, tensor = matrices[given.name.decode()].array(), graph.tensors[given.tensorIndex]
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


def _smooth(model: QAModel, probe: dict[str, np.ndarray]) -> None:
    """Shrinks each dense layer's large inputs, and grows their weights (arXiv 2211.10438).

    A few outputs of a layer norm are large on any text, and would leave the rest only a few of
    int8's steps. This takes about 40% off the error of BERT-large's logits.
    """
    peaks: dict[tf_keras.layers.Layer, np.ndarray] = {}

    def measure(dense: tf_keras.layers.Layer, values: tf.Tensor) -> tf.Tensor:
        # A block's other two layers have inputs that depend on the text.
        if values.shape.rank == 3 and values.shape[2] <= dense.bias.shape.num_elements():
            peaks[dense] = np.maximum(peaks.get(dense, 0.01), np.abs(values).max(axis=(0, 1)))
        return values

    for layer in model.submodules:
        vars(layer)["on_input"] = functools.partial(measure, layer)
    model(probe)
    for layer in model.submodules:
        del vars(layer)["on_input"]
    for dense, peak in peaks.items():
        kernel = dense.kernel.numpy().reshape(len(peak), -1)  # [inputs, units]
        scales = np.sqrt(peak / np.abs(kernel).max(axis=1).clip(min=1e-5))
        dense.kernel.assign((kernel * scales[:, None]).reshape(dense.kernel.shape))
        vars(dense)["on_input"] = functools.partial(tf.multiply, 1 / scales)


def _probe(vocabulary: Vocabulary, length: int) -> dict[str, np.ndarray]:
    """A window of random pieces."""
    kind, size, middle = vocabulary.tokenizer, vocabulary.size, length // 8
    ids = np.random.default_rng(0).integers(size // 30, size // 4 + 1, [1, length], np.int32)
    edges = (kind.OPENING[0], kind.SEPARATOR[0], kind.CLOSING[0])
    ids[0, [0, middle, -1]] = vocabulary.special_ids(edges)
    roles = np.full_like(ids, Role.REAL)
    roles[:, middle + 1 :] |= Role.SECOND_SEGMENT
    return {"input_ids": ids, "roles": roles}


def _without_matrices(model: QAModel, matrices: dict[str, Weight]) -> bytes:
    """The converted graph, in which each of `matrices` is one more input."""
    owners = collections.defaultdict(list)
    for layer in model.submodules:
        for name, value in vars(layer).items():
            owners[id(value)].append((layer, name))

    @tf.function(autograph=False)
    def read(input_ids: tf.Tensor, roles: tf.Tensor, **given: tf.Tensor) -> dict[str, tf.Tensor]:
        for key, weight in matrices.items():
            value = tf.transpose(given[key]) if weight.is_transposed else given[key]
            for layer, name in owners[id(weight.variable)]:
                vars(layer)[name] = tf.reshape(value, weight.variable.shape)
        return model({"input_ids": input_ids, "roles": roles})

    window = tf.TensorSpec([1, None], tf.int32)
    specs = {key: tf.TensorSpec(weight.shape) for key, weight in matrices.items()}
    traced, holder = read.get_concrete_function(window, window, **specs), tf.Module()
    holder.rest = list(traced.variables)
    # The converter's own message is the whole graph.
    with runtime.quiet_unless_it_fails(), contextlib.suppress(ConverterError):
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
