"""Runs a model in int8 on the CPU, by LiteRT. Once it is converted, that needs no TensorFlow."""

import contextlib
import os
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import loky
import numpy as np
from isal import isal_zlib

from nq import modeling
from nq.answers.window_scores import Outputs
from nq.config import describe
from nq.config.parts import Phase
from nq.inference.model_folder import ModelFolder
from nq.system import checksums, console, files, runtime

_MODELS_KEPT, _DAY = 8, 86_400
_POSITIONS_PER_CHUNK = 1 << 14
_NARROW = 384  # Up to this width, a window on each core is faster than all cores on one window.
_MOST_THREADS, _MOST_WINDOWS = 8, 16  # for one window; and at once, each with a copy of the weights
_WHOLE = 0x2144DF1C  # the CRC-32 of any bytes that end in their own


class Int8Model:
    def __init__(self, folder: ModelFolder, load: Callable[[], Any]) -> None:
        """`load` gives the Keras model in float32. It is not called if the cache has the result."""
        folder.check_files()
        self.recipe, file = folder.recipe, _converted(folder, load)
        weakref.finalize(self, file.close)
        self._path = f"/dev/fd/{file.fileno()}"  # It stays valid, whatever happens to the cache.
        cores = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or loky.cpu_count()
        is_narrow = self.recipe.encoder.hidden_size <= _NARROW
        self._threads = 1 if is_narrow else min(cores, _MOST_THREADS)
        self.windows_at_once = min(cores // self._threads, _MOST_WINDOWS)
        with runtime.quiet_unless_it_fails():  # The first one announces itself.
            self._idle = [self._new_runner()]

    def run(self, inputs: np.ndarray) -> Outputs:
        """One window's ids and roles, as [2, length]. Any number of threads may call it."""
        try:
            runner = self._idle.pop()
        except IndexError:
            runner = self._new_runner()
        outputs = runner(input_ids=inputs[:1], roles=inputs[1:])
        self._idle.append(runner)
        return {name: values[0] for name, values in outputs.items()}

    def _new_runner(self) -> Callable:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(self._path, num_threads=self._threads)
        interpreter.allocate_tensors()
        return interpreter.get_signature_runner()


class Int8Forward:
    """As `Forward`. Each window is read alone, so its outputs do not depend on any other."""

    def __init__(self, model: Int8Model, names: Collection[str] | None = None) -> None:
        self._model, self._names, recipe = model, names, model.recipe
        self._shortest = recipe.prediction_length if recipe.head.scores_padding else 0

    def share_of_chunk(self, window: Sized) -> float:
        return max(len(window), self._shortest) / _POSITIONS_PER_CHUNK

    def __call__(self, windows: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Outputs]:
        with ThreadPoolExecutor(self._model.windows_at_once) as pool:
            return list(pool.map(self._run, windows))

    def _run(self, window: tuple[np.ndarray, np.ndarray]) -> Outputs:
        inputs = np.zeros([2, max(len(window[0]), self._shortest)], np.int32)
        inputs[:, : len(window[0])] = window
        outputs = self._model.run(inputs)
        return {name: outputs[name] for name in self._names or outputs}


def _converted(folder: ModelFolder, load: Callable[[], Any]) -> IO[bytes]:
    """The LiteRT file, from the cache if that has it whole."""
    path = Path(files.cache_folder("int8", f"{_key(folder)}.tflite"))
    if file := _open_whole(path):
        return file
    console.say(f"Converting {folder.path} to int8, to keep in {path.parent}")
    model = load()
    from nq.modeling import litert

    content = litert.convert(model, folder.vocabulary(), folder.recipe.prediction_length)
    content += isal_zlib.crc32(content).to_bytes(4, "little")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # The weights may be private.
        own = f"{path}.{os.getpid()}"  # Another process may be writing the same model.
        with files.writing(own) as written:
            written.write(content)
        os.replace(own, path)
    except OSError as error:
        console.notice(f"{path.parent}: {error.strerror}, so the next command converts it again")
    with contextlib.suppress(OSError):  # Another process may be deleting them too.
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MODELS_KEPT]:
            if time.time() - old.stat().st_mtime > _DAY:  # An ensemble may have more members.
                old.unlink()
    if not (file := _open_whole(path)):
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.write(content)
        file.flush()
    return file


def _open_whole(path: Path) -> IO[bytes] | None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        file, crc = stack.enter_context(path.open("rb")), 0
        while block := file.read(1 << 20):
            crc = isal_zlib.crc32(block, crc)
        if crc == _WHOLE:
            stack.pop_all()
            with contextlib.suppress(OSError):  # A cache that is read-only serves too.
                os.utime(path)
            return file
    return None


def _key(folder: ModelFolder) -> str:
    """Covers the weights, the layers' settings and the code that defines them."""
    recipe, layers = folder.recipe, ("encoder", "partner", "ranker", "head")
    return describe.fingerprint(
        folder.hash_of_weights(),
        describe.bindings(recipe, Phase.PREDICTION, layers),
        recipe.added_tokens,
        recipe.prediction_length,
        folder.own_code,
        runtime.VERSION,
        checksums.of_text(map(Path.read_bytes, sorted(Path(*modeling.__path__).rglob("*.py")))),
    )
