"""Times BERT-large's training step on a GPU: a program from write_step.py, or PyTorch's.

python tools/gpu/time_step.py step.xz
python tools/gpu/time_step.py pytorch

It needs JAX, or torch and transformers, and not nq. The weights and the pieces are random.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

_BATCH, _LENGTH, _PIECES = 64, 512, 30_000
_RNG = np.random.default_rng(0)


def timed(step: Callable[[], Any]) -> str:
    """`step` gives its loss, and reading that waits for the device."""

    def milliseconds(steps: int) -> float:
        started = time.perf_counter()
        losses = [step() for _ in range(steps)]
        assert np.isfinite(float(losses[-1]))
        return (time.perf_counter() - started) / steps * 1000

    milliseconds(3)
    times = [milliseconds(5) for _ in range(5)]
    return f"{statistics.median(times):.1f} ms a step ({min(times):.1f} to {max(times):.1f})"


def nq_step(program: Any) -> Callable[[], Any]:
    def weight(name: str, shape: list[int]) -> np.ndarray:
        return 0.02 * _RNG.standard_normal(shape, np.float32) + name.endswith("LayerNorm.weight")

    variables = program.start(weight)
    shapes = {name: shape for name, shape, _ in program.features}
    batch = {name: _RNG.integers(1, 4, shape, np.int32) for name, shape in shapes.items()}
    batch["input_ids"] = _RNG.integers(_PIECES, size=shapes["input_ids"], dtype=np.int32)
    batch["roles"] = np.ones(shapes["roles"], np.int32)
    batch["roles"][..., 0, -8:] = 0  # Real batches have some padding.
    batch["weight"] = np.full(shapes["weight"], 1 / _BATCH, np.float32)
    return lambda: program(batch, variables)["loss"]


def pytorch_steps() -> Iterator[tuple[str, Callable[[], Any]]]:
    import torch
    import transformers

    config = transformers.BertConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    )
    with torch.device("cuda"):
        model = transformers.BertForQuestionAnswering(config).train()
        ids, mask = torch.randint(_PIECES, (_BATCH, _LENGTH)), torch.ones(_BATCH, _LENGTH).long()
        targets = torch.randint(1, 4, (_BATCH,))
    mask[0, -8:] = 0
    optimizer = torch.optim.AdamW(model.parameters(), 3e-5, fused=True)

    def step() -> Any:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(ids, mask, start_positions=targets, end_positions=targets).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    name = f"PyTorch {torch.__version__}, transformers {transformers.__version__}, SDPA"
    yield name, step
    for layer in model.bert.encoder.layer:
        layer.compile()
    yield f"{name}, each layer compiled", step


if __name__ == "__main__":
    if sys.argv[1] == "pytorch":
        for label, pytorch_step in pytorch_steps():
            print(f"{label}: {timed(pytorch_step)}", flush=True)
    else:
        from program import Program

        print(f"{sys.argv[1]}: {timed(nq_step(Program(Path(sys.argv[1]))))}")
