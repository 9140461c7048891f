"""Real weights against PyTorch. NQ_TORCH_PYTHON is a Python that has torch and transformers."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from nq.data.readers.reading import Source, read_examples
from nq.data.windowing.windows import Role
from nq.modeling import weights
from nq.modeling.model import QAModel
from tests.builders import recipe_of

pytestmark = pytest.mark.slow
ENCODERS = ["bert_large_wwm_squad", "bert_base_cased", "roberta_base_squad2", "albert_base"]


@pytest.fixture(scope="module")
def reference(real_data, tmp_path_factory):
    if "NQ_TORCH_PYTHON" not in os.environ:
        pytest.skip("NQ_TORCH_PYTHON is not set")
    folder, jobs = tmp_path_factory.mktemp("reference"), {}
    examples = list(read_examples(Source.of(str(real_data / "nq/*.jsonl"))))
    words = sorted({word for example in examples for word in example.words if word.strip()})
    for name in ENCODERS:
        # No tag tokens, for PyTorch has no rows for those that extend a vocabulary.
        recipe = recipe_of(f"encoders/{name}.gin", params=["MAX_LENGTH=128", "STRIDE=64"])
        windowing = recipe.windowing(recipe.vocabulary())
        window = windowing.windows(windowing.page(examples[0], False), False)[3]
        ids, roles = (np.pad(values, (0, 8))[None] for values in (window.input_ids(), window.roles))
        inputs = {
            "input_ids": np.where(roles > 0, ids % recipe.encoder.vocab_size, "roberta" in name),
            "token_type_ids": np.minimum(
                roles & Role.SECOND_SEGMENT > 0, recipe.encoder.type_vocab_size - 1
            ),
            "attention_mask": (roles > 0).astype(int),
        }
        inputs = {key: value.tolist() for key, value in inputs.items()}
        jobs[name] = {"weights": recipe.encoder.weights, "words": words, "inputs": inputs}
    (folder / "jobs.json").write_text(json.dumps(jobs))
    subprocess.run(
        [os.environ["NQ_TORCH_PYTHON"], "-I", Path(__file__).with_name("reference.py"), folder],
        check=True,
    )
    return folder, jobs


@pytest.mark.parametrize("name", ENCODERS)
def test_the_encoder_equals_pytorch(name, reference):
    folder, jobs = reference
    recipe = recipe_of(f"encoders/{name}.gin")
    model = QAModel(recipe.encoder, recipe.head, recipe.vocabulary().size)
    weights.load_pretrained(model)
    ids, segments, mask = (np.int32(values) for values in jobs[name]["inputs"].values())
    error = np.abs(
        model.encoder(ids, segments, np.arange(ids.shape[1])[None], mask[:, None] > 0).numpy()
        - np.load(folder / f"{name}.npy")
    )[mask > 0].max()
    print(f"{name}: largest difference {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("name", ENCODERS)
def test_piece_ids_equal_the_reference_tokenizers(name, reference):
    folder, jobs = reference
    words, expected = jobs[name]["words"], json.loads((folder / f"{name}.json").read_text())
    ours = recipe_of(f"encoders/{name}.gin").vocabulary().split(words)
    different = [word for word, a, b in zip(words, ours, expected, strict=True) if a != b]
    print(f"{name}: {len(different)} of {len(words)} distinct words differ: {different[:20]}")
    # tensorflow-text normalises a few rare characters in its own way.
    assert len(different) <= (len(words) // 1000 if name.startswith("bert") else 0)
