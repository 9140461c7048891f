"""A model folder's encoder, laid out as a checkpoint on Hugging Face is."""

import json
import os

import safetensors.numpy

from nq.data.windowing.tokenizers import WordPiece
from nq.inference.model_folder import WEIGHTS, ModelFolder
from nq.modeling import weights
from nq.modeling.families.base import ENCODER_WEIGHTS, WORD_EMBEDDINGS
from nq.system import files
from nq.system.errors import NqError


def export_checkpoint(folder: ModelFolder, local_dir: str) -> None:
    """Of the head, only `pooler` and `qa_outputs` can have a place there."""
    encoder, vocabulary = folder.recipe.encoder, folder.vocabulary()
    if len(folder.recipe.joined_encoders) > 1:
        raise NqError.at(folder.path, "has two encoders, and a checkpoint holds one")
    folder.check_files()
    family, ours = encoder.model_family, weights.read(folder.file(WEIGHTS))
    kept = (*ENCODER_WEIGHTS, *family.EXPORTED_HEADS)
    ours = {name: array for name, array in ours.items() if name.startswith(kept)}
    task = "ForQuestionAnswering" if "qa_outputs.weight" in ours else "Model"
    arrays = {family.exported_name(name): array for name, array in ours.items()}
    config = encoder.checkpoint_config() | {
        "architectures": [family.CLASS_NAME + task],
        "vocab_size": len(ours[WORD_EMBEDDINGS]),
        "pad_token_id": family.PAD_ID,
        "nq_added_tokens": vocabulary.added_ids,
    }
    tokenizer_config = {
        "model_max_length": encoder.max_positions - encoder.first_position,
        "cls_token": encoder.tokenizer.OPENING[0],
        "sep_token": encoder.tokenizer.CLOSING[0],
        "pad_token": vocabulary.pieces[family.PAD_ID],
    }
    if hasattr(encoder.tokenizer, "lower_case"):
        tokenizer_config["do_lower_case"] = encoder.tokenizer.lower_case
    if isinstance(encoder.tokenizer, WordPiece) and encoder.tokenizer.keep_accents:
        tokenizer_config["strip_accents"] = False
    contents = {
        **vocabulary.files,
        "model.safetensors": safetensors.numpy.save(arrays, metadata={"format": "pt"}),
        "config.json": json.dumps(config, indent=2).encode(),
        "tokenizer_config.json": json.dumps(tokenizer_config, indent=2).encode(),
    }
    for name, content in contents.items():
        files.write_bytes(os.path.join(local_dir, name), content)
