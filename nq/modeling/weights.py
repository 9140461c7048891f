"""Weights to and from safetensors, strictly. Our files use the names of Hugging Face's BERT."""

import math
from collections.abc import Iterable, Mapping
from typing import cast

import msgspec
import numpy as np
import safetensors.numpy

from nq.modeling import weight_files
from nq.modeling.encoders import Encoder, Partner
from nq.modeling.families.base import WORD_EMBEDDINGS
from nq.modeling.model import QAModel
from nq.modeling.transformer import Weight
from nq.modeling.weight_files import Arrays
from nq.system import console, files
from nq.system.errors import NqError
from nq.system.retries import retried


def load_pretrained(model: QAModel, seed: int = 0, needs_head: bool = False) -> None:
    """Loads the encoders, and each head layer that the checkpoint has too, such as `qa_outputs`.

    With `needs_head`, it must have them all.
    """
    partner, source = model.partner, model.spec.weights
    arrays = _pretrained_arrays(model.spec, partner) | _ranker_arrays(model)
    encoder_weights = []
    for weight in model.encoder_weights():
        encoder = partner.encoder if partner and weight.name.startswith("partner.") else model.spec
        is_new = weight.name.removeprefix("partner.") in encoder.model_family.NEW_WEIGHTS
        if is_new and weight.name not in arrays:
            continue
        encoder_weights.append(weight)
        rows = len(arrays.get(weight.name, ())) if weight.name.endswith(WORD_EMBEDDINGS) else None
        if rows == encoder.vocab_size:
            arrays[weight.name] = _with_added_rows(arrays[weight.name], weight, encoder, seed)
    _assign(encoder_weights, arrays, source)
    if needs_head:
        if lacking := [weight.name for weight in model.head_weights() if weight.name not in arrays]:
            raise NqError.at(
                source,
                f"lacks the weight {lacking[0]}, which {type(model.head).__name__} needs here",
                "to answer with a question-answering checkpoint, give it as --checkpoint alone",
            )
        _assign(model.head_weights(), arrays, source)
    elif not (partner and partner.join == "concatenation"):  # Twice the width fits no saved head.
        _assign(_inherited_head_weights(model, arrays), arrays, source)


def load(model: QAModel, path: str) -> None:
    """Loads what `save` wrote."""
    _assign([*model.encoder_weights(), *model.head_weights()], read(path), path)


def load_to_train_on(
    model: QAModel, path: str, old_ids: Mapping[str, int], new_ids: Mapping[str, int]
) -> list[str]:
    """Loads a model that may have had another head and other added tokens, given with their ids.

    Returns the head layers that it lacks.
    """
    arrays, encoder_weights = read(path), list(model.encoder_weights())
    if f"ranker.{WORD_EMBEDDINGS}" not in arrays:
        arrays |= _ranker_arrays(model)
    for weight in encoder_weights:
        if weight.name.endswith(WORD_EMBEDDINGS) and weight.name in arrays:
            old = arrays[weight.name]
            table = _with_added_rows(old[: weight.shape[0]], weight, model.spec, seed=0)
            for token in old_ids.keys() & new_ids.keys():
                table[new_ids[token]] = old[old_ids[token]]
            arrays[weight.name] = table
    head = list(model.head_weights())
    unusable = {
        _layer(weight.name)
        for weight in head
        if weight.name not in arrays or arrays[weight.name].shape != weight.shape
    }
    usable = [weight for weight in head if _layer(weight.name) not in unusable]
    _assign([*encoder_weights, *usable], arrays, path)
    return sorted(unusable)


@retried("written")
def save(model: QAModel, path: str) -> None:
    """Writes one weight at a time. The library's own way holds three more copies of them all."""
    named = {weight.name: weight for weight in (*model.encoder_weights(), *model.head_weights())}
    header, end = {}, 0
    for name in sorted(named):
        start, end = end, end + 4 * math.prod(named[name].shape)
        header[name] = {"dtype": "F32", "shape": named[name].shape, "data_offsets": (start, end)}
    text = msgspec.json.encode(header)
    text += b" " * (-len(text) % 8)
    with files.writing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for weight in map(named.__getitem__, header):
            file.write(weight.array().astype("<f4", copy=False).tobytes())


def write(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    files.write_bytes(path, safetensors.numpy.save(dict(arrays)))


def read(path: str) -> Arrays:
    return weight_files.read_safetensors(path)


def _pretrained_arrays(encoder: Encoder, partner: Partner | None) -> Arrays:
    arrays = _read_checkpoint(encoder)
    if not partner:
        return arrays
    for name, array in _read_checkpoint(partner.encoder).items():
        if partner.join != "weights":
            arrays[f"partner.{name}"] = array
        elif name in arrays and array.shape == arrays[name].shape:
            arrays[name] = (1 - partner.share) * arrays[name] + partner.share * array
    return arrays


def _ranker_arrays(model: QAModel) -> Arrays:
    if not model.ranker:
        return {}
    arrays = _read_checkpoint(cast(Encoder, model.ranker.spec))
    return {f"ranker.{name}": array for name, array in arrays.items()}


def _read_checkpoint(encoder: Encoder) -> Arrays:
    encoder.check_against_checkpoint()
    arrays = weight_files.read_arrays(encoder.weight_files())
    return {encoder.model_family.our_name(name): array for name, array in arrays.items()}


def _inherited_head_weights(model: QAModel, arrays: Arrays) -> list[Weight]:
    """Those of the head's layers that the checkpoint has too."""
    head, layers = list(model.head_weights()), set(map(_layer, arrays))
    for weight in head:
        # Ours is a ranker's classifier, but that of any other task has the same name.
        is_saved_classifier = weight.name == "classifier.weight" and weight.name in arrays
        if is_saved_classifier and arrays[weight.name].shape != weight.shape:
            console.notice(
                f"{model.spec.weights}: its classifier has another shape, and is not used"
            )
            layers.remove("classifier")
    return [weight for weight in head if _layer(weight.name) in layers]


def _layer(weight_name: str) -> str:
    return weight_name.rpartition(".")[0]


def _with_added_rows(table: np.ndarray, weight: Weight, encoder: Encoder, seed: int) -> np.ndarray:
    """New tokens start near the mean word, where the encoder's layers expect their input."""
    shape = (weight.shape[0] - len(table), table.shape[1])
    noise = np.random.default_rng(seed).normal(0, encoder.initializer_range, shape)
    return np.concatenate([table, table.mean(0, np.float32) + noise], dtype=np.float32)


def _assign(weights: Iterable[Weight], arrays: Mapping[str, np.ndarray], source: str) -> None:
    for weight in weights:
        if weight.name not in arrays:
            raise NqError.at(source, f"lacks the weight {weight.name}")
        array = arrays[weight.name]
        if array.shape != weight.shape:
            raise NqError.at(
                source,
                f"the weight {weight.name} has shape {array.shape}, but the model needs"
                f" {weight.shape}",
            )
        array = array.astype(weight.variable.dtype.as_numpy_dtype, copy=False)
        array = array.T if weight.is_transposed else array
        weight.variable.assign(array.reshape(weight.variable.shape))
