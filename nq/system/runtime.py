"""This machine's accelerators, by local evidence alone, and how TensorFlow starts on it."""

import contextlib
import ctypes
import gc
import importlib.machinery
import importlib.util
import logging
import os
import platform
import sys
import tempfile
import threading
import types
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

VERSION = "0.3.0"

PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE, _NVIDIA = "0x1ae0", "0x10de"
_V2_SUBSYSTEM = "0x004e"  # A v2 has the device id of a v3, and half its memory.
_PLUGIN_PATH = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg", "/dev/kfd")  # also Jetson, WSL and AMD
# Google also makes network cards and disks, so the vendor alone says nothing.
_TPU_GENERATIONS = {
    "0x0027": "v3",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "tpu7x",
}

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_may_freeze = False
_quieting = threading.RLock()  # Or one thread could restore the other's temporary file.


def local_tpu_generation() -> str | None:
    for device in _devices_of(_GOOGLE):
        if generation := _TPU_GENERATIONS.get(_pci_value(device / "device")):
            is_v2 = generation == "v3" and _pci_value(device / "subsystem_device") == _V2_SUBSYSTEM
            return "v2" if is_v2 else generation
    return None


def has_nvidia_card() -> bool:
    return any(_pci_value(device / "class").startswith("0x03") for device in _devices_of(_NVIDIA))


def may_have_gpu() -> bool:
    """False only where TensorFlow need not be asked. A sandbox or WSL lists no card."""
    has_driver = any(map(os.path.exists, _GPU_DRIVERS))
    has_plugin = _PLUGIN_PATH in os.environ or importlib.util.find_spec("tensorflow-plugins")
    return has_nvidia_card() or has_driver or bool(has_plugin)


def leave_local_tpu_alone() -> None:
    """Keeps TensorFlow from starting this machine's chip when it is imported.

    Some hosts name the TPU plug-in for every process. Other plug-ins stay.
    """
    os.environ["TPU_LOAD_LIBRARY"] = "0"
    os.environ.pop("TPU_LIBRARY_PATH", None)  # TensorFlow would still open it, and it may be JAX's.
    if "libtpu" in os.environ.get(_PLUGIN_PATH, ""):
        del os.environ[_PLUGIN_PATH]


def prepare_tensorflow(takes_whole_gpu: bool = False) -> None:
    """Sets what TensorFlow reads as it starts. The user's own settings win, then the first call."""
    # The TPU build would keep up to 160 GiB of gs:// in memory, and fetch 512 MiB at a time.
    # These are the plain build's values: no cache, and one buffer for each open file.
    os.environ.setdefault("GCS_READ_CACHE_MAX_SIZE_MB", "0")
    os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "64")
    # TensorFlow never gives GPU memory back. Taken at once, it is in one piece and holds more.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "false" if takes_whole_gpu else "true")
    if not local_tpu_generation():
        # Or gs://, Google's sign-in clients and libtpu would ask for a metadata server.
        # oauth2client compares with this exact spelling.
        os.environ.setdefault("NO_GCE_CHECK", "True")
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")


@contextlib.contextmanager
def on_this_host() -> Iterator[None]:
    """Keeps operations off a remote TPU's worker, which lacks our files and tensorflow-text."""
    import tensorflow as tf

    with tf.device(None), tf.device("/device:CPU:0"):
        yield


def quieten_tensorflow() -> None:
    """Hides its start-up log, much of which ignores the log level. A level of 0 keeps it all."""
    is_done = any(isinstance(finder, _QuietFinder) for finder in sys.meta_path)
    if not is_done and os.environ.setdefault(_LOG_LEVEL, "3") != "0":
        warnings.filterwarnings("ignore", category=FutureWarning, module=r"google\.")
        # In a notebook, its Python log would also tell of each step.
        logging.getLogger("tensorflow").addFilter(lambda record: record.levelno > logging.INFO)
        sys.meta_path.insert(0, _QuietFinder())


@contextlib.contextmanager
def quiet_unless_it_fails() -> Iterator[None]:
    """Holds back standard error, also that of C++."""
    sys.stderr.flush()
    with _quieting, tempfile.TemporaryFile() as log, open(os.dup(2), "wb") as real:
        os.dup2(log.fileno(), 2)
        try:
            yield
        except Exception:
            log.seek(0)
            real.write(log.read())
            raise
        finally:
            os.dup2(real.fileno(), 2)


def allow_freezing() -> None:
    """Allows `freeze_imports`, unless a user's parts may be loaded: they would never be freed."""
    global _may_freeze
    _may_freeze = "nq.config.parts" not in sys.modules


def freeze_imports() -> None:
    """Spares the garbage collector TensorFlow's objects, which take it 0.4 s a pass.

    Call it before any model is made.
    """
    global _may_freeze
    if _may_freeze and "tensorflow" in sys.modules:
        gc.freeze()
        _may_freeze = False


def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, to fault it in again at once."""
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    _call_glibc("mallopt", trim_threshold, 2**31 - 1)
    _call_glibc("mallopt", mmap_max, 0)
    _call_glibc("mallopt", arena_max, 1)  # Other arenas map any block over 64 MiB on its own.


def return_freed_memory() -> None:
    """For NumPy's copy of a checkpoint. oneDNN keeps tensors in its own pool, and cannot use it."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(function: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        with contextlib.suppress(OSError):
            getattr(ctypes.CDLL(None), function)(*arguments)


def _devices_of(vendor: str) -> Iterator[Path]:
    return (
        device
        for device in sorted(PCI_DEVICES.glob("*"))
        if _pci_value(device / "vendor") == vendor
    )


def _pci_value(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""


class _QuietFinder:
    """Quietens the import of TensorFlow, whichever module is first to ask, a user's among them."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "tensorflow":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if not (spec and spec.origin):
            return None
        spec.loader = _QuietLoader(name, spec.origin)
        return spec


class _QuietLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        with quiet_unless_it_fails():
            super().exec_module(module)
