"""Times Hugging Face's libraries. It runs in their environment, and reads its task as JSON."""

import json
import os
import sys
import time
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


def model(weights: str, windows: list[list[int]]) -> dict[str, float]:
    """The model alone, on ready windows. Settings are tried on two, and the best reads all."""
    import torch
    import transformers

    kind = _fastest_type()
    reader = transformers.AutoModelForQuestionAnswering.from_pretrained(weights, dtype=kind).eval()

    def read(some: list[list[int]], attention: str, batch: int) -> float:
        reader.set_attn_implementation(attention)
        started = time.perf_counter()
        for first in range(0, len(some), batch):
            rows: Any = [torch.tensor(window) for window in some[first : first + batch]]
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            with torch.inference_mode():
                reader(input_ids=ids, attention_mask=ids > 0)
        return time.perf_counter() - started

    read(windows[-1:], "sdpa", 1)
    settings = [("sdpa", 1), ("sdpa", 2), ("eager", 1)]
    attention, batch = min(settings, key=lambda setting: read(windows[:2], *setting))
    name = f"PyTorch {torch.__version__}, {kind}, {attention}, batch {batch}"
    return {name: read(windows, attention, batch)}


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

    has_bfloat16 = {"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split())
    return torch.bfloat16 if has_bfloat16 else torch.float32


if __name__ == "__main__":
    peer: Any = {"windows": windows, "model": model, "encoder": encoder}[sys.argv[1]]
    print(json.dumps(peer(**json.load(sys.stdin))))
