"""nq.run on a machine that has a GPU and JAX, but no TensorFlow.

python tools/gpu/run.py FOLDER --gin_file=recipes/best.gin ...

The training step and the forward pass are nq's own, as write_run.py left them in FOLDER. So are
the windows, labels, budget, stages, decoding and scores. This stands in for the rest of what
TensorFlow does: WordPiece, record files, batching and loading weights. It cannot resume, it scores
dev only at the end, and it takes no teacher and no partner.
"""

import functools
import itertools
import pickle
import sys
import time
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tokenizers
from program import Program
from shapes import PREDICTED_AT_ONCE, path_of

for _name in (
    "tensorflow",
    "tf_keras",
    "orbit",
    "official.nlp.modeling",
    "tensorflow.python.framework",
    "official.modeling.optimization",
):
    sys.modules[_name] = mock.MagicMock()

from nq import cli, run  # noqa: E402
from nq.data.records import page_records, writer  # noqa: E402
from nq.data.windowing.tokenizers import WordPiece  # noqa: E402
from nq.devices import _memory  # noqa: E402
from nq.devices.connection import Device, gpu_defaults  # noqa: E402
from nq.inference import predictor  # noqa: E402
from nq.inference.model_folder import WEIGHTS  # noqa: E402
from nq.modeling import weights  # noqa: E402
from nq.pipeline.training import budget, making_model  # noqa: E402
from nq.recipes.recipe import Recipe  # noqa: E402
from nq.training.checkpoints import Progress  # noqa: E402

del sys.modules["tensorflow"]  # Any use of it that is left must fail.
_program = functools.cache(Program)


class _Model:
    def __init__(self, folder: Path, recipe: Recipe, *_: Any, **__: Any) -> None:
        self.folder, self.recipe, self.arrays = folder, recipe, dict[str, np.ndarray]()

    def program(self, kind: str) -> Program:
        return _program(path_of(self.folder, self.recipe, kind))

    def value(self, name: str, shape: list[int]) -> np.ndarray:
        """A head's layer that no checkpoint has starts as in Keras."""
        if (stored := self.arrays.get(name.removesuffix(".T"))) is not None:
            return stored.T if name.endswith(".T") else stored
        assert not name.startswith(("embeddings.", "encoder.")), name
        rng = np.random.default_rng([self.recipe.random_seed, *name.encode()])
        draws = rng.standard_normal(2 * np.prod(shape) + 100) * name.endswith(".T")
        return draws[abs(draws) < 2][: np.prod(shape)] * self.recipe.encoder.initializer_range


class _Forward:
    def __init__(self, model: _Model, device: Any, hardware: Any, length: int, names: Any) -> None:
        self._program, self._length, self._names = model.program("forward"), length, names
        self._variables = self._program.start(model.value)

    def share_of_chunk(self, window: Any) -> float:
        return 1 / PREDICTED_AT_ONCE

    def _outputs(self, windows: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[dict]:
        ids, roles = np.zeros((2, PREDICTED_AT_ONCE, self._length), np.int32)
        for row, (own_ids, own_roles) in enumerate(windows):
            ids[row, : len(own_ids)], roles[row, : len(own_ids)] = own_ids, own_roles
        results = self._program({"input_ids": ids, "roles": roles}, self._variables)
        arrays = {name: np.asarray(results[name]) for name in self._names or results}
        return [{name: one[row] for name, one in arrays.items()} for row in range(len(windows))]


def _batches(recipe: Recipe, folder: str, manifest: Any) -> Iterator[dict[str, np.ndarray]]:
    paths = (Path(folder, shard.name) for epoch in manifest.epochs for shard in epoch.shards)
    records = (pickle.loads(one) for path in paths for one in pickle.loads(path.read_bytes()))
    size, length = recipe.training.batch_size, recipe.max_length
    sizes = recipe.feature_sizes
    while windows := list(itertools.islice(records, size)):
        batch = {name: np.zeros((1, size, width), np.int32) for name, width in sizes.items()}
        windows.sort(key=lambda window: -len(window["roles"]))
        offsets, used = np.zeros((1, size, 1), np.int32), [0] * size
        for slot, window in enumerate(windows):  # as nq.modeling.packing.arrange
            for name, values in window.items():
                batch[name][0, slot, : len(values)] = values
            row = next(row for row in range(size) if used[row] + len(window["roles"]) <= length)
            offsets[0, slot] = row * length + used[row]
            used[row] += len(window["roles"])
        weight = np.float32((np.arange(size) < len(windows)) / len(windows)).reshape(1, size, 1)
        yield batch | {"offset": offsets, "weight": weight}


def _rows_of_batches(recipe: Recipe, folder: str, manifest: Any) -> Iterator[int]:
    for batch in _batches(recipe, folder, manifest):
        if batch["weight"].all():
            packed = int(batch["offset"].max()) // recipe.max_length + 1
            yield packed if recipe.hardware.packing else recipe.training.batch_size


def _make_loop(job: Any, model: _Model, *_: Any) -> Any:
    recipe, steps = job.recipe, job.schedule.steps
    warmup = round(recipe.training.warmup * steps)

    def train(initialize: Any) -> Progress:
        job.write_settings()
        model.arrays = _starting_weights(job)
        program, losses = model.program("training"), []
        variables, started = program.start(model.value), time.monotonic()
        batches = _batches(recipe, job.records_dir, job.manifest)
        for step, batch in enumerate(itertools.islice(batches, steps)):
            factor = min(1.0, (step + 1) / max(1, warmup))  # as nq.training.optimizer
            if recipe.training.decay == "linear":
                factor = min(factor, (steps - step) / max(1, steps - warmup))
            rate, seed = recipe.training.learning_rate * factor, recipe.random_seed
            scalars = {"rate": np.float32(rate), "seed": np.int32(seed)}
            losses.append(program(batch | scalars, variables)["loss"])
        print(
            "Loss by tenth:",
            [
                round(float(one.mean()), 3)
                for one in np.array_split(np.array(losses), min(10, steps))
            ],
        )
        for (name, _, _), variable in zip(program.variables, variables, strict=True):
            if name.endswith(".T"):  # Attention's output layer has two axes of inputs.
                inputs = variable.shape[: 2 if "attention.output" in name else 1]
                model.arrays[name[:-2]] = np.asarray(variable).reshape(np.prod(inputs), -1).T.copy()
            elif name:
                model.arrays[name] = np.asarray(variable).reshape(
                    -1 if "bias" in name else variable.shape
                )
        return Progress(step=steps, seconds=time.monotonic() - started)

    return types.SimpleNamespace(run=train, total_steps=steps)


def _starting_weights(job: Any) -> dict[str, np.ndarray]:
    recipe, encoder = job.recipe, job.recipe.encoder
    if job.init_from:
        assert job.init_from.recipe.added_tokens == recipe.added_tokens
        return weights.read(job.init_from.file(WEIGHTS))
    arrays = {
        encoder.model_family.our_name(name): array
        for name, array in weights.read(*encoder.weight_files()).items()
    }
    table = weights.Weight("", None, (max(encoder.vocab_size, recipe.vocabulary().size),))
    words = weights._with_added_rows(
        arrays[weights.WORD_EMBEDDINGS], table, encoder, recipe.random_seed
    )
    return arrays | {weights.WORD_EMBEDDINGS: words}


def _save(model: _Model, path: str) -> None:
    names = (name.removesuffix(".T") for name, _, _ in model.program("forward").variables)
    weights.write(path, {name: model.arrays[name] for name in names})


def _splitter(self: WordPiece, files: dict[str, bytes]) -> Any:
    ids = {piece: index for index, piece in enumerate(self.pieces(files))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=self.lower_case)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    return lambda words: [tokenizer.encode(word).ids for word in words]


def _serialize(window: Any, targets: Any) -> bytes:
    inputs = {"input_ids": window.input_ids().tolist(), "roles": window.roles.tolist()}
    return pickle.dumps(inputs | targets.features)


def stand_in(folder: Path) -> None:
    strategy = types.SimpleNamespace(num_replicas_in_sync=1)
    new_model = functools.partial(_Model, folder)
    for owner, name, replacement in (
        (cli, "device", lambda _: Device(strategy, "GPU", None, gpu_defaults((9, 0)))),
        (_memory, "release", lambda _: None),
        (WordPiece, "splitter", _splitter),
        (page_records, "serialize", _serialize),
        (
            writer,
            "_write_shard",
            lambda path, records: Path(path).write_bytes(pickle.dumps(records)),
        ),
        (budget, "_rows_of_batches", _rows_of_batches),
        (making_model, "_make_loop", _make_loop),
        (making_model, "new_model", new_model),
        (predictor, "new_model", new_model),
        (predictor, "Forward", _Forward),
        (weights, "load", lambda model, path: model.arrays.update(weights.read(path))),
        (weights, "save", _save),
    ):
        mock.patch.object(owner, name, replacement).start()


if __name__ == "__main__":
    stand_in(Path(sys.argv[1]))
    run.main([*sys.argv[2:], "--num_workers=1"])
