"""Chooses the devices, and the precision and compilation that suit them."""

import contextlib
import dataclasses
import functools
import gc
import json
import os
import platform
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from nq.devices import gpu, tpu
from nq.devices.hardware import Hardware
from nq.system import console, files, runtime
from nq.system.errors import NqError

# TPUStrategy compiles the whole step itself.
TPU_DEFAULTS = Hardware(precision="bfloat16", xla=False, steps_per_call=100, predict_batch_size=16)

models_made = 0  # in this process

# What `describe_machine` reports
_PACKAGES = (
    *("tensorflow", "tensorflow-tpu", "tensorflow-cpu", "libtpu", "tensorflow-text", "tf-keras"),
    *("tf-models-official", "tensorboard", "numpy", "nvidia-cudnn-cu12", "jax"),
)
_ENVIRONMENT_VARIABLES = (
    *("PJRT_DEVICE", "NEXT_PLUGGABLE_DEVICE_USE_C_API", "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"),
    *("TPU_LOAD_LIBRARY", "TPU_LIBRARY_PATH", "TPU_ACCELERATOR_TYPE", "CUDA_VISIBLE_DEVICES"),
)


@dataclasses.dataclass(frozen=True)
class DeviceRequest:
    tpu: str | None = None  # "local", a name, a grpc:// address or "off"; None looks for one
    require_tpu: bool = False
    tpu_zone: str | None = None
    gcp_project: str | None = None
    cpu_devices: int = 1  # More than one splits the CPU, to try a distributed run.
    require_gpu: bool = False  # A TPU is then used only if `tpu` names one.


@dataclasses.dataclass(frozen=True)
class Device:
    strategy: Any
    kind: Literal["TPU", "GPU", "CPU"]
    memory: int | None  # of one accelerator, in bytes
    defaults: Hardware
    is_chief: bool = True  # Of several workers, only the chief writes.
    num_workers: int = 1
    host: str | None = None  # where operations run by default, if not on this machine's best device

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def total(self, value: int) -> int:
        """The sum of `value` over the workers. Each waits here for the others."""
        if self.num_workers == 1:
            return value
        import tensorflow as tf

        values = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(value, tf.int64)
        )
        return (
            int(self.strategy.reduce("SUM", values, axis=None)) * self.num_workers // self.replicas
        )

    def on_chief(self, action: Callable[[], object]) -> None:
        """Runs `action` on the chief alone. No worker goes on before it is done."""
        self.total(0)
        try:
            if self.is_chief:
                action()
        except NqError:
            self.total(1)
            raise
        if self.total(0):
            raise NqError("the chief worker failed; see its output")

    def exclusive(self, folder: str) -> contextlib.AbstractContextManager[None]:
        """Keeps other commands out of an output folder that these workers share."""
        return files.exclusive(folder) if self.is_chief else contextlib.nullcontext()

    def check_hardware(self, hardware: Hardware) -> None:
        if hardware.xla and self.kind == "CPU":
            from nq.modeling.uncompiled import can_compile

            start_xla_quietly()
            if not can_compile():
                raise NqError(
                    "Hardware.xla = True: this build of TensorFlow has no XLA for the CPU"
                )

    def check_reads(self, path: str) -> None:
        """A remote TPU's workers read the records themselves."""
        if not self.host:
            return
        import tensorflow as tf

        try:
            with tf.device(self.host):
                tf.io.read_file(files.absolute(path)).numpy()
        except tf.errors.OpError:
            raise NqError.at(
                os.path.dirname(path),
                "the TPU's workers cannot read this folder",
                "keep the records in a gs:// bucket that the TPU may read",
            ) from None

    def check_reads_folder(self, folder: str) -> None:
        if self.host:
            path = os.path.join(folder, ".reachable")
            files.write_bytes(path, b"")
            try:
                self.check_reads(path)
            finally:
                files.remove(path)

    def __str__(self) -> str:
        workers = f" on {self.num_workers} workers" if self.num_workers > 1 else ""
        return f"{self.kind} x {self.replicas}{workers}"


class _DefaultStrategy:
    """TensorFlow's, which it imports at its first use. That takes longer than an answer in int8."""

    num_replicas_in_sync = 1

    def __getattr__(self, name: str) -> Any:
        import tensorflow as tf

        runtime.freeze_imports()
        return getattr(tf.distribute.get_strategy(), name)


@functools.cache
def connect(request: DeviceRequest) -> Device:
    """A TPU, or else all GPUs, or else the CPU. Call it before anything imports TensorFlow."""
    runtime.prepare_tensorflow()
    prefer_onednn()
    if request.require_tpu and request.tpu == "off":
        raise NqError("--require_tpu and --tpu=off contradict each other")
    if request.require_tpu and request.require_gpu:
        raise NqError("--require_tpu and --require_gpu contradict each other")
    wants_local_tpu = request.require_tpu or (
        runtime.local_tpu_generation() and not request.require_gpu
    )
    address = request.tpu or ("local" if wants_local_tpu else "off")
    if (request.tpu_zone or request.gcp_project) and address in ("off", "local"):
        console.notice("--tpu_zone and --gcp_project have no effect without --tpu=NAME")
    device = None
    if address != "off":
        try:
            device = _tpu(address, request)
        except tpu.TpuUnavailable as problem:
            if request.require_tpu:
                raise NqError(f"no TPU: {problem}") from None
            print(f"WARNING: NOT USING A TPU: {problem}", file=sys.stderr, flush=True)
    if not device:
        runtime.leave_local_tpu_alone()
        is_plain = request.cpu_devices == 1 and _cluster()[0] == 1
        if is_plain and "tensorflow" not in sys.modules and not runtime.may_have_gpu():
            device = _cpu(_DefaultStrategy())
        else:
            device = _gpus_or_cpu(request.cpu_devices)
    if device.kind == "CPU":
        gpu.explain_missing(request.require_gpu)
    elif request.cpu_devices > 1:
        console.notice(f"--cpu_devices has no effect, since a {device.kind} is used")
    console.say(f"Device: {device}")
    runtime.freeze_imports()
    return device


def make_room(device: Device) -> None:
    """Frees the memory of earlier models. Call it before a model is made."""
    global models_made
    release_memory(device)
    models_made += 1


def release_memory(device: Device) -> None:
    """Frees the device memory of the models that are no longer used."""
    if models_made:
        # TPUStrategy keeps every function that it has run, and with it the function's variables.
        getattr(device.strategy.extended, "_tpu_function_cache", {}).clear()
        # Graphs and layers refer to themselves, and freeing some lets go of others.
        while gc.collect():
            pass


def describe_machine() -> str:
    """This machine and its packages, for a bug report."""
    packages = [
        f"{name} {found.version}"
        for name in _PACKAGES
        for found in metadata.distributions(name=name)
    ]
    accelerators = []
    if chip := runtime.local_tpu_generation():
        accelerators.append(f"a TPU {chip}")
    if runtime.has_nvidia_card():
        accelerators.append("an NVIDIA card")
    settings = [
        f"{name}={os.environ[name]}" for name in _ENVIRONMENT_VARIABLES if name in os.environ
    ]
    return (
        f"nq {runtime.VERSION}, Python {platform.python_version()}, {platform.platform()}\n"
        f"Packages: {', '.join(dict.fromkeys(packages))}\n"
        f"Machine: {os.cpu_count()} cores, {' and '.join(accelerators) or 'no accelerator'}\n"
        f"Environment: {', '.join(settings) or 'no device setting'}"
    )


def prefer_onednn() -> None:
    """TensorFlow leaves it off for plain AVX2, where its large products are faster too."""
    if platform.machine() == "x86_64" and not runtime.local_tpu_generation():
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


@functools.cache
def start_xla_quietly() -> None:
    """XLA announces its first compilation on standard error, whatever the log level."""
    from nq.modeling.uncompiled import can_compile

    with runtime.quiet_unless_it_fails():
        can_compile()


def _tpu(address: str, request: DeviceRequest) -> Device:
    tpu.prepare(address, request.tpu_zone, request.gcp_project)
    tpu.try_starting(address, request.tpu_zone, request.gcp_project)
    strategy = tpu.start(address, request.tpu_zone, request.gcp_project)
    host = None if address == "local" else "/job:worker/replica:0/task:0/device:CPU:0"
    return Device(
        strategy, "TPU", tpu.generation_of(address, strategy).memory, TPU_DEFAULTS, host=host
    )


def _gpus_or_cpu(cpu_devices: int) -> Device:
    import tensorflow as tf
    from tensorflow.python.eager import context

    gpus = tf.config.list_physical_devices("GPU")
    # Once TensorFlow has run, or where workers may share a machine, the use may be this job's own.
    num_workers, is_chief = _cluster()
    has_run = context.context()._initialized
    memory = gpu.available_memory(not has_run and num_workers == 1) if gpus else None
    if cpu_devices > 1:
        parts = [tf.config.LogicalDeviceConfiguration()] * cpu_devices
        (cpu,) = tf.config.list_physical_devices("CPU")
        try:
            tf.config.set_logical_device_configuration(cpu, parts)
        except RuntimeError:
            raise NqError(
                "--cpu_devices cannot change once TensorFlow has run; start Python again"
            ) from None
    if num_workers > 1:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    elif len(gpus) > 1:
        strategy = tf.distribute.MirroredStrategy()
    elif cpu_devices > 1 and not gpus:
        strategy = tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(cpu_devices)])
    else:
        strategy = tf.distribute.get_strategy()
    if gpus:
        details = map(tf.config.experimental.get_device_details, gpus)
        capabilities = [detail.get("compute_capability", (0, 0)) for detail in details]
        gpu.check_cards(capabilities)  # It may run an operation, which a strategy must precede.
        return Device(
            strategy, "GPU", memory, gpu.defaults(min(capabilities)), is_chief, num_workers
        )
    return _cpu(strategy, is_chief, num_workers)


def _cpu(strategy: Any, is_chief: bool = True, num_workers: int = 1) -> Device:
    runtime.keep_freed_memory()
    # XLA's CPU code for bfloat16 is slower than oneDNN's.
    defaults = Hardware(
        precision=_cpu_precision(), xla=False, steps_per_call=1, predict_batch_size=8
    )
    return Device(strategy, "CPU", None, defaults, is_chief, num_workers)


def _cluster() -> tuple[int, bool]:
    """The number of workers that TF_CONFIG names, and whether this one is the chief."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster, task = config.get("cluster", {}), config.get("task", {})
        num_workers = len(cluster.get("chief", [])) + len(cluster.get("worker", []))
        chief = ("chief" if "chief" in cluster else "worker", 0)
        return max(1, num_workers), num_workers < 2 or (task["type"], task["index"]) == chief
    except (ValueError, KeyError, AttributeError) as error:
        raise NqError(f"TF_CONFIG does not describe a cluster and a task: {error!r}") from None


def _cpu_precision() -> Literal["bfloat16", "float32"]:
    info = Path("/proc/cpuinfo")
    flags = set(info.read_text().split()) if info.exists() else set()
    return "bfloat16" if flags & {"avx512_bf16", "amx_bf16"} else "float32"
