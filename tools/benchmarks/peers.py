"""Times other libraries. It runs in their environment, and reads its task as JSON."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def windows(vocabulary: str, pages: list[list[str]], overlap: int) -> dict[str, float]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import tokenizers

    tokenizer = tokenizers.BertWordPieceTokenizer(vocabulary)
    tokenizer.enable_truncation(512, stride=overlap, strategy="only_second")
    started = time.perf_counter()
    for question, text in pages:
        first = tokenizer.encode(question, text)
        _ = [window.ids for window in (first, *first.overflowing)]
    return {f"tokenizers {tokenizers.__version__}": time.perf_counter() - started}


def model(weights: str, windows: list[list[list[int]]], scratch: str) -> dict[str, float]:
    """The model alone, on each window's ids and segments. A batch has windows of like length."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or it would report each session to its maker.
    import onnxruntime
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic

    name = transformers.AutoConfig.from_pretrained(weights).architectures[0]
    network = getattr(transformers, name).from_pretrained(weights).eval()
    ordered = [torch.tensor(window).T for window in sorted(windows, key=lambda own: len(own[0]))]
    torch.set_grad_enabled(False)

    def read(run: Callable, batch: int) -> tuple[float, Any]:
        logits, started = [], time.perf_counter()
        for first in range(0, len(ordered), batch):
            rows: Any = ordered[first : first + batch]
            ids, segments = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).unbind(-1)
            logits.append(torch.as_tensor(run(ids, (ids > 0).long(), segments)[0]).flatten())
        return time.perf_counter() - started, torch.cat(logits)

    exact, names = read(network, 1)[1], ["ids", "mask", "segments"]
    torch.onnx.export(
        network,
        (torch.ones(1, 8, dtype=torch.long),) * 3,
        f"{scratch}/float.onnx",
        input_names=names,
        dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
        dynamo=False,
    )
    # Without VNNI, sums of whole int8 products overflow, and its manual advises `reduce_range`.
    narrow = not {"avx512_vnni", "avx_vnni"} & _cpu_flags()
    path = f"{scratch}/int8.onnx"
    quantize_dynamic(f"{scratch}/float.onnx", path, per_channel=True, reduce_range=narrow)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, options)

    def in_int8(*inputs: Any) -> Any:
        return session.run(None, dict(zip(names, (own.numpy() for own in inputs), strict=True)))

    found = {"error": float((read(in_int8, 1)[1] - exact).square().mean().sqrt())}
    found[f"ONNX Runtime {onnxruntime.__version__}, int8"] = read(in_int8, 1)[0]
    for kind in dict.fromkeys((torch.float32, _fastest_type())):
        took, batch = min((read(network.to(kind), batch)[0], batch) for batch in (1, 4, 16))
        found[f"PyTorch {torch.__version__}, {kind}, batch {batch}"] = took
    return found


def pipeline(weights: str, question: str, path: str) -> None:
    """It needs transformers 4."""
    import transformers

    answer = transformers.pipeline("question-answering", weights, dtype=_fastest_type())
    print(answer(question=question, context=Path(path).read_text()))


def encoder(weights: str, rows: list[list[int]], settings: list[list[Any]]) -> dict[str, float]:
    """Rows of one length, under each (attention, is compiled, batch size): the best of two."""
    import torch
    import transformers

    kind, ids, times = _fastest_type(), torch.tensor(rows), {}
    plain = transformers.AutoModel.from_pretrained(weights, dtype=kind).eval()
    for attention, is_compiled, batch in settings:
        name = (
            f"PyTorch {torch.__version__}, {attention}{', compiled' * is_compiled}, batch {batch}"
        )
        plain.set_attn_implementation(attention)
        reader, tries = torch.compile(plain) if is_compiled else plain, []
        with torch.inference_mode():
            for _ in range(2):
                started = time.perf_counter()
                for some in ids.split(batch):
                    reader(input_ids=some)
                tries.append(time.perf_counter() - started)
        times[name] = min(tries)
    return times


def _fastest_type() -> Any:
    import torch

    return torch.bfloat16 if {"avx512_bf16", "amx_bf16"} & _cpu_flags() else torch.float32


def _cpu_flags() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())


if __name__ == "__main__":
    if sys.argv[1] == "pipeline":
        pipeline(*sys.argv[2:])
    else:
        peer: Any = {"windows": windows, "model": model, "encoder": encoder}[sys.argv[1]]
        print(json.dumps(peer(**json.load(sys.stdin))))
