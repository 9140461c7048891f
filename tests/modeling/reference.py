"""Run by test_reference.py under another Python, which has PyTorch and transformers."""

import json
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers


def compare(job, folder):
    """Piece ids; then vectors, span logits, and the gradients of a span loss."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["weights"])
    encoded = tokenizer([f" {word}" for word in job["words"]], add_special_tokens=False)
    (folder / "ids.json").write_text(json.dumps(encoded["input_ids"]))
    model, report = transformers.AutoModel.from_pretrained(job["weights"], output_loading_info=True)
    (folder / "missing.json").write_text(json.dumps(sorted(report["missing_keys"])))
    inputs = {key: torch.tensor(value) for key, value in job["inputs"].items()}
    hidden = model.eval()(**inputs).last_hidden_state
    logits = (hidden @ torch.tensor(job["head"]))[inputs["attention_mask"] > 0]  # [pieces, 2]
    torch.nn.functional.cross_entropy(logits.T, torch.tensor(job["span"])).backward()
    np.savez(folder / "outputs.npz", hidden=hidden.detach(), logits=logits.detach())
    gradients = {k: v.grad.numpy() for k, v in model.named_parameters() if v.grad is not None}
    safetensors.numpy.save_file(gradients, folder / "gradients.safetensors")


def write_random(job, folder):
    """A tiny checkpoint as transformers itself saves one, with its tokenizer."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(job["like"])
    model = transformers.AutoModelForQuestionAnswering.from_config(config)
    for weight in model.parameters():  # Biases and norms too, which would start at 0 and 1.
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(job["like"]).save_pretrained(folder)


def load_export(job, folder):
    """With the class that the checkpoint names."""
    config = transformers.AutoConfig.from_pretrained(job["weights"])
    kind = getattr(transformers, config.architectures[0])
    model, report = kind.from_pretrained(job["weights"], output_loading_info=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["weights"])
    batch = tokenizer([" red brick", " old"], padding=True, return_tensors="pt")
    with torch.no_grad():
        hidden = model.eval().base_model(**batch).last_hidden_state
    results = {
        "problems": sorted(str(name) for names in report.values() for name in names),
        "ids": batch["input_ids"][0].tolist(),
        "hidden": hidden[0].tolist(),
    }
    (folder / "loaded.json").write_text(json.dumps(results))


for one in json.loads(Path(sys.argv[1]).read_text()):
    Path(one["folder"]).mkdir(parents=True, exist_ok=True)
    globals()[one["task"]](one, Path(one["folder"]))
