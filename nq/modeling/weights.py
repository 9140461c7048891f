"""Weights to and from safetensors, strictly. Our files use the names of Hugging Face's BERT."""

from collections.abc import Iterable, Mapping

import ml_dtypes  # noqa: F401  (It lets NumPy read bfloat16.)
import numpy as np
import safetensors.numpy

from nq.modeling.encoders import Encoder
from nq.modeling.families.base import WORD_EMBEDDINGS
from nq.modeling.model import QAModel
from nq.modeling.transformer import Weight
from nq.system import console, files
from nq.system.errors import NqError
from nq.system.retries import retried

Arrays = dict[str, np.ndarray]


def load_pretrained(model: QAModel, seed: int = 0, needs_head: bool = False) -> None:
    """Loads the encoders, and each head layer that the checkpoint has too, such as `qa_outputs`.

    With `needs_head`, it must have them all.
    """
    partner = model.partner

    def checkpoint(spec: Encoder) -> Arrays:
        spec.check_against_checkpoint()
        shards, our_name = map(read, spec.weight_files()), spec.model_family.our_name
        return {our_name(name): array for shard in shards for name, array in shard.items()}

    arrays = checkpoint(model.spec)
    if partner and partner.join == "weights":
        for name, array in checkpoint(partner.encoder).items():
            if name in arrays and array.shape == arrays[name].shape:
                arrays[name] = (1 - partner.share) * arrays[name] + partner.share * array
    elif partner:
        arrays |= {f"partner.{name}": a for name, a in checkpoint(partner.encoder).items()}

    encoder_weights = []
    for weight in model.encoder_weights():
        spec = partner.encoder if partner and weight.name.startswith("partner.") else model.spec
        is_new = weight.name.removeprefix("partner.") in spec.model_family.NEW_WEIGHTS
        if weight.name in arrays or not is_new:
            encoder_weights.append(weight)
        if (
            weight.name.endswith(WORD_EMBEDDINGS)
            and len(arrays.get(weight.name, ())) == spec.vocab_size
        ):
            arrays[weight.name] = _with_added_rows(arrays[weight.name], weight, spec, seed)
    _assign(encoder_weights, arrays, model.spec.weights)
    if needs_head:
        _assign(model.head_weights(), arrays, model.spec.weights)
    elif not (partner and partner.join == "concatenation"):  # Twice the width fits no saved head.
        head, layers = list(model.head_weights()), set(map(_layer, arrays))
        # Ours is a ranker's, but that of any other task has the same name.
        if any(
            w.name == "classifier.weight" and w.shape != arrays.get(w.name, w).shape for w in head
        ):
            console.notice(
                f"{model.spec.weights}: its classifier has another shape, and is not used"
            )
            layers.remove("classifier")
        inherited = [weight for weight in head if _layer(weight.name) in layers]
        _assign(inherited, arrays, model.spec.weights)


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
    for weight in encoder_weights:
        if weight.name.endswith(WORD_EMBEDDINGS) and weight.name in arrays:
            old = arrays[weight.name]
            table = _with_added_rows(old[: weight.shape[0]], weight, model.spec, seed=0)
            for token in old_ids.keys() & new_ids.keys():
                table[new_ids[token]] = old[old_ids[token]]
            arrays[weight.name] = table
    head = list(model.head_weights())
    unusable = {
        _layer(w.name) for w in head if w.name not in arrays or arrays[w.name].shape != w.shape
    }
    _assign([*encoder_weights, *(w for w in head if _layer(w.name) not in unusable)], arrays, path)
    return sorted(unusable)


def save(model: QAModel, path: str) -> None:
    arrays = {}
    for weight in (*model.encoder_weights(), *model.head_weights()):
        array = weight.variable.numpy()
        if weight.is_transposed:
            array = np.ascontiguousarray(array.reshape(weight.shape[::-1]).T)
        arrays[weight.name] = array.reshape(weight.shape)
    write(path, arrays)


def write(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    files.write_bytes(path, safetensors.numpy.save(dict(arrays)))


@retried("read")
def read(path: str) -> Arrays:
    try:
        if files.is_remote(path) or not files.exists(path):
            return safetensors.numpy.load(files.read_bytes(path))
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise NqError.at(path, f"is not a complete safetensors file: {error}") from None


def _layer(weight_name: str) -> str:
    return weight_name.rpartition(".")[0]


def _with_added_rows(table: np.ndarray, weight: Weight, spec: Encoder, seed: int) -> np.ndarray:
    """New tokens start near the mean word, where the encoder's layers expect their input."""
    shape = (weight.shape[0] - len(table), table.shape[1])
    noise = np.random.default_rng(seed).normal(0, spec.initializer_range, shape)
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
