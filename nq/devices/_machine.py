"""This machine and its packages, for a bug report."""

import os
import platform
from importlib import metadata

import nq
from nq.system import cloud

_PACKAGES = (
    *("tensorflow", "tensorflow-tpu", "tensorflow-cpu", "libtpu", "tensorflow-text", "tf-keras"),
    *("tf-models-official", "tensorboard", "numpy", "nvidia-cudnn-cu12", "jax"),
)
_SETTINGS = (
    *("PJRT_DEVICE", "NEXT_PLUGGABLE_DEVICE_USE_C_API", "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"),
    *("TPU_LOAD_LIBRARY", "TPU_LIBRARY_PATH", "TPU_ACCELERATOR_TYPE", "CUDA_VISIBLE_DEVICES"),
)


def describe() -> str:
    found = (
        f"{name} {one.version}" for name in _PACKAGES for one in metadata.distributions(name=name)
    )
    chip = cloud.local_tpu_generation()
    accelerators = [f"a TPU {chip}"] * bool(chip) + ["an NVIDIA card"] * cloud.has_nvidia_card()
    settings = [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]
    return (
        f"nq {nq.__version__}, Python {platform.python_version()}, {platform.platform()}\n"
        f"Packages: {', '.join(dict.fromkeys(found))}\n"
        f"Machine: {os.cpu_count()} cores, {' and '.join(accelerators) or 'no accelerator'}\n"
        f"Environment: {', '.join(settings) or 'no device setting'}"
    )
