"""A checkpoint's config and weights, from safetensors, Keras's HDF5 or a TensorFlow 1 checkpoint.

All are read as data. The last two hold BERT, and get the names and layout of Hugging Face's.
"""

import contextlib
import glob
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from nq.modeling.families.base import WORD_EMBEDDINGS
from nq.system import files, hub
from nq.system.errors import NqError
from nq.system.retries import retried

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]

_LONGEST_HEADER = 100_000_000  # the limit of the safetensors format
_HEAD_WIDTH = 64  # in each of Google's BERTs
_COPY_AGAIN = "copy or download it again"
# A layer of BERT and one of its weights. What comes before is the model's name, which varies.
_BERT_WEIGHT = re.compile(
    r"(?:^|/)(embeddings/\w+|encoder/layer_[._]*\d+/[\w/]+?|pooler/dense)"
    r"(?:/(kernel|bias|gamma|beta|weight|embeddings))?$"
)
_HEAD_WEIGHT = re.compile(r"^(qa_outputs|long_outputs)/(?:.*/)?(kernel|bias)$")
_GOOGLES_HEADS = {
    "cls/nq/output_": "qa_outputs",
    "cls/squad/output_": "qa_outputs",
    "answer_type_output_": "type_outputs",
}


def read_config(source: str, revision: str | None) -> tuple[str, dict[str, Any]]:
    """The config's path, and its settings."""
    own = hub.tensorflow_weights(source) or ""
    if own.endswith(hub.KERAS) and not hub.optional_file(source, "config.json"):
        return own, _config_by_shapes(own)
    path = hub.pretrained_file(source, "config.json", revision)
    try:
        config = json.loads(files.read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise NqError.at(path, f"broken JSON: {error}") from None
    if not isinstance(config, dict):
        raise NqError.at(path, "is not a JSON object of settings")
    if own.endswith(hub.TENSORFLOW) and config.get("hidden_act", "gelu") == "gelu":
        config["hidden_act"] = "gelu_new"  # Google's code means the tanh form by that name.
    return path, config


def read_shapes(paths: Sequence[str]) -> Shapes:
    """Of the weights in `hub.weight_files`, without reading them."""
    if not paths[0].endswith((hub.KERAS, hub.TENSORFLOW)):
        return {name: shape for path in paths for name, shape in _header_shapes(path).items()}
    with _opened(paths[0]) as (shapes, _):
        names = _bert_names(shapes)
        return {new: shapes[old][:: -1 if _is_kernel(old) else 1] for old, new in names.items()}


def read_arrays(paths: Sequence[str]) -> Arrays:
    if not paths[0].endswith((hub.KERAS, hub.TENSORFLOW)):
        return {name: array for path in paths for name, array in read_safetensors(path).items()}
    with _opened(paths[0]) as (shapes, read):
        names = _bert_names(shapes)
        return {new: read(old).T if _is_kernel(old) else read(old) for old, new in names.items()}


@retried("read")
def read_safetensors(path: str) -> Arrays:
    import ml_dtypes  # noqa: F401  (It lets NumPy read bfloat16, and takes 0.7 s.)

    try:
        if files.is_remote(path) or not files.exists(path):
            return safetensors.numpy.load(files.read_bytes(path))
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise NqError.at(path, f"is not a complete safetensors file: {error}") from None


def _header_shapes(path: str) -> Shapes:
    """From a safetensors file's header alone, local or remote."""
    with files.reading(path) as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(min(length, _LONGEST_HEADER)))
            header.pop("__metadata__", None)
            end = max(tensor["data_offsets"][1] for tensor in header.values())
            if 8 + length + end == files.size(path):
                return {name: tuple(tensor["shape"]) for name, tensor in header.items()}
        except (ValueError, AttributeError, LookupError, TypeError):
            pass
    raise NqError.at(path, "is not a complete safetensors file", _COPY_AGAIN)


def _opened(path: str) -> contextlib.AbstractContextManager[tuple[Shapes, Any]]:
    """The file's shapes by its own names, and a function that reads one weight."""
    return _keras_file(path) if path.endswith(hub.KERAS) else _tensorflow_checkpoint(path)


@contextlib.contextmanager
def _keras_file(path: str) -> Iterator[tuple[Shapes, Any]]:
    import h5py

    datasets = {}

    def note(name: str, item: Any) -> None:  # Links to other files are not followed.
        if not isinstance(item, h5py.Dataset):
            return
        is_whole = not item.external and item.id.get_storage_size() == item.nbytes
        if not (is_whole and item.dtype.kind in "fiu" and item.shape is not None):
            raise ValueError(f"{name} is not an array of numbers that lies in the file")
        datasets[name.removesuffix(":0")] = item

    with files.reading(path) as stream:
        try:
            with h5py.File(stream) as file:
                file.visititems(note)
                shapes = {name: dataset.shape for name, dataset in datasets.items()}
                yield shapes, lambda name: datasets[name][()]
        # h5py raises any of these for a damaged file.
        except (OSError, RuntimeError, ValueError, KeyError, TypeError, OverflowError) as error:
            problem = f"is not a complete file of Keras weights ({error})"
            raise NqError.at(path, problem, _COPY_AGAIN) from None


@contextlib.contextmanager
def _tensorflow_checkpoint(index: str) -> Iterator[tuple[Shapes, Any]]:
    import tensorflow as tf

    prefix = index.removesuffix(hub.TENSORFLOW)
    if glob.has_magic(prefix):
        raise NqError.at(prefix, "TensorFlow cannot open a path with *, ? or [", "rename it")
    try:
        reader = tf.train.load_checkpoint(prefix)
        shapes = {name: tuple(shape) for name, shape in reader.get_variable_to_shape_map().items()}
        yield shapes, reader.get_tensor  # It checks each tensor's CRC.
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
        cause = getattr(error, "message", None) or error
        problem = f"is not a complete TensorFlow checkpoint ({cause})"
        raise NqError.at(prefix, problem, _COPY_AGAIN) from None


def _bert_names(names: Mapping[str, object]) -> dict[str, str]:
    """Hugging Face's name for each weight. The optimizer's state and unknown heads have none."""
    renamed = {}
    for name in names:
        found = _HEAD_WEIGHT.search(name) or _BERT_WEIGHT.search(name)
        if found and "/adam_" not in name:
            layer = re.sub(r"layer_[._]*", "layer/", found[1]).replace("/", ".")
            renamed[name] = f"{layer}.{'bias' if found[2] in ('bias', 'beta') else 'weight'}"
        for start, layer in _GOOGLES_HEADS.items():
            if name in (f"{start}weights", f"{start}bias"):
                renamed[name] = f"{layer}.{name.removeprefix(start).replace('weights', 'weight')}"
    return renamed


def _is_kernel(name: str) -> bool:
    """It is stored as [inputs, outputs], and Hugging Face's as [outputs, inputs]."""
    return name.endswith("/kernel")


def _config_by_shapes(path: str) -> dict[str, Any]:
    shapes = read_shapes([path])
    try:
        rows, width = shapes[WORD_EMBEDDINGS]
        config = {
            "vocab_size": rows,
            "hidden_size": width,
            "num_attention_heads": width // _HEAD_WIDTH,
            "num_hidden_layers": sum(name.endswith("intermediate.dense.bias") for name in shapes),
            "intermediate_size": shapes["encoder.layer.0.intermediate.dense.bias"][0],
            "max_position_embeddings": shapes["embeddings.position_embeddings.weight"][0],
            "type_vocab_size": shapes["embeddings.token_type_embeddings.weight"][0],
        }
    except (LookupError, ValueError):
        raise NqError.at(path, "does not hold the weights of a BERT") from None
    if width % _HEAD_WIDTH:
        raise NqError.at(path, "has no config.json beside it, and is not of a usual BERT's width")
    return config
