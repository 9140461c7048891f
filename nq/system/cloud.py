"""Which accelerators this machine has, by local evidence alone, and how TensorFlow may use it."""

import os
from collections.abc import Iterator
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE, _NVIDIA = "0x1ae0", "0x10de"
_V2_SUBSYSTEM = "0x004e"  # A v2 has the device id of a v3, and half its memory.
_PLUGIN_PATH = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
# Google also makes network cards and disks, so the vendor alone says nothing.
_TPU_GENERATIONS = {
    "0x0027": "v3",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "tpu7x",
}


def local_tpu_generation() -> str | None:
    for device in _devices_of(_GOOGLE):
        if generation := _TPU_GENERATIONS.get(_read(device / "device")):
            is_v2 = generation == "v3" and _read(device / "subsystem_device") == _V2_SUBSYSTEM
            return "v2" if is_v2 else generation
    return None


def has_nvidia_card() -> bool:
    return any(_read(device / "class").startswith("0x03") for device in _devices_of(_NVIDIA))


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


def _devices_of(vendor: str) -> Iterator[Path]:
    return (one for one in sorted(PCI_DEVICES.glob("*")) if _read(one / "vendor") == vendor)


def _read(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""
