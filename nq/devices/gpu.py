"""NVIDIA cards: whether TensorFlow can use them, their precision, and their free memory."""

import os
import re
import subprocess
from collections.abc import Sequence
from typing import Any, NamedTuple

from nq.devices.hardware import Hardware
from nq.system import console, runtime
from nq.system.errors import MachineError, NqError

Capability = tuple[int, int]

_MIB, _GIB = 1 << 20, 1 << 30
_FREE_IT = "a notebook that has used nq.api or TensorFlow keeps its share until it restarts"


class _Card(NamedTuple):
    number: str
    total: int  # bytes
    used: int


def defaults(capability: Capability) -> Hardware:
    """Ampere brought bfloat16, and Volta fast float16, which needs loss scaling."""
    precision: Any = "float32"
    if capability >= (7, 0):
        precision = "bfloat16" if capability >= (8, 0) else "float16"
    return Hardware(precision=precision, xla=True, steps_per_call=10, predict_batch_size=16)


def check_cards(capabilities: Sequence[Capability]) -> None:
    """Refuses a card that this build of TensorFlow cannot run on."""
    import tensorflow as tf

    listed = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ())  # such as "sm_89"
    built = sorted(divmod(int(re.sub(r"\D", "", name)), 10) for name in listed)
    if not built:
        return
    for index, capability in enumerate(capabilities):
        card, oldest, newest = ("{}.{}".format(*pair) for pair in (capability, built[0], built[-1]))
        cause = (
            f"GPU {index} has compute capability {card}, but this TensorFlow was built for"
            f" {oldest} to {newest}"
        )
        # TensorFlow lists an older card, and then leaves all the work to the CPU.
        is_older, is_newer = (0, 0) < capability < built[0], capability[0] > built[-1][0]
        if is_older or (is_newer and not _can_run(index)):
            raise NqError(
                f"{cause}; install a build for this card, such as that of NVIDIA's container,"
                " or set CUDA_VISIBLE_DEVICES to other cards, or to -1 for the CPU"
            )
        if is_newer:
            console.notice(f"{cause}; its kernels are compiled at first use, and some may fail")


def available_memory(counts_use: bool) -> int:
    """Of the fullest card, in bytes. Without `counts_use`, what is in use may be this process's."""
    try:
        cards = _visible_cards()
    except (OSError, ValueError, subprocess.CalledProcessError):
        console.notice("nvidia-smi did not give the GPU's memory, so 16 GiB is assumed")
        return 16 * _GIB
    if not counts_use:
        return min(card.total for card in cards)
    index, total, used = min(cards, key=lambda card: card.total - card.used)
    taken = f"other processes hold {used / _GIB:.1f} of GPU {index}'s {total / _GIB:.1f} GiB"
    if total - used < _GIB:  # CUDA itself takes half of that.
        raise MachineError(
            f"{taken}; end them, or choose other cards with CUDA_VISIBLE_DEVICES; {_FREE_IT}"
        )
    if used > total / 10:
        console.notice(f"{taken}, so batches are planned for the rest; {_FREE_IT}")
    return total - used


def explain_missing(is_required: bool) -> None:
    """For work that is about to run on the CPU."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden:
        cause = "CUDA_VISIBLE_DEVICES hides every card"
    elif not runtime.has_nvidia_card():
        cause = "this machine has no NVIDIA card; in Colab or Kaggle, choose a GPU runtime"
    else:
        import tensorflow as tf

        cure = "check the driver with nvidia-smi, and install CUDA with `pip install '.[gpu]'`"
        if not tf.test.is_built_with_cuda():
            cure = "this build has no CUDA; in a new environment, run `pip install '.[gpu]'`"
        cause = f"TensorFlow cannot use this machine's NVIDIA card; {cure} in nq's folder"
    if is_required:
        raise NqError(f"no GPU: {cause}")
    if runtime.has_nvidia_card() and not is_hidden:
        console.notice(cause)


def _can_run(index: int) -> bool:
    """The driver compiles kernels for a newer card. On 12.0, those of plain operations fail."""
    import tensorflow as tf

    try:
        with tf.device(f"/device:GPU:{index}"):
            tf.multiply(tf.cast(tf.constant([1, 2], tf.int64), tf.float32), 2.0).numpy()
    except tf.errors.OpError:
        return False
    return True


def _visible_cards() -> list[_Card]:
    """TensorFlow has no public way to ask for their memory."""
    query = ["--query-gpu=index,uuid,memory.total,memory.used", "--format=csv,noheader,nounits"]
    lines = subprocess.check_output(["nvidia-smi", *query], text=True).splitlines()
    # nvidia-smi lists every card, whatever this variable says.
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", "GPU-").replace(" ", "").split(",")
    uuids = tuple(name for name in chosen if name.startswith("GPU-"))
    cards = [
        _Card(index, int(total) * _MIB, int(used) * _MIB)
        for index, uuid, total, used in (line.split(", ") for line in lines)
        if index in chosen or uuid.startswith(uuids)
    ]
    if not cards:
        raise ValueError("no listed card is visible")
    return cards
