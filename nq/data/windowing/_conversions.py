"""One form of a vocabulary to another, for a checkpoint that has only the other.

transformers 5 saves tokenizer.json alone, and older checkpoints may have only SentencePiece's file.
"""

import base64
import json
from typing import Any


def listed_pieces(saved: dict[str, Any]) -> list[str]:
    """Every piece of a tokenizer.json, by id."""
    entries = saved["model"]["vocab"]
    if isinstance(entries, dict):
        by_id = {index: piece for piece, index in entries.items()}
    else:
        by_id = dict(enumerate(piece for piece, _ in entries))
    by_id |= {token["id"]: token["content"] for token in saved.get("added_tokens", ())}
    if max(by_id) >= 2 * len(by_id):
        raise ValueError(f"it has {len(by_id):,} pieces, but one has the id {max(by_id):,}")
    return [by_id.get(index, "") for index in range(max(by_id) + 1)]


def wordpiece_files(content: bytes) -> dict[str, bytes]:
    pieces = listed_pieces(_parsed(content, "WordPiece"))
    return {"vocab.txt": "".join(f"{piece}\n" for piece in pieces).encode()}


def byte_pair_files(content: bytes) -> dict[str, bytes]:
    saved = _parsed(content, "BPE")
    ids = {piece: index for index, piece in enumerate(listed_pieces(saved))}
    merges = "".join(f"{first} {second}\n" for first, second in saved["model"]["merges"])
    return {
        "vocab.json": json.dumps(ids).encode(),
        "merges.txt": f"#version: 0.2\n{merges}".encode(),
    }


def sentencepiece_files(content: bytes) -> dict[str, bytes]:
    saved, model = _parsed(content, "Unigram"), _sentencepiece_model(b"")
    special = {token["content"] for token in saved["added_tokens"] if token["special"]}
    for piece, score in saved["model"]["vocab"]:
        model.pieces.add(piece=piece, score=score, type="CONTROL" if piece in special else "NORMAL")
    unknown = model.pieces[saved["model"]["unk_id"]]
    unknown.type, model.trainer_spec.unk_piece = "UNKNOWN", unknown.piece
    normalizer = saved["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return {"spiece.model": model.SerializeToString()}


def deberta_files(content: bytes) -> dict[str, bytes]:
    model = _sentencepiece_model(content)
    scored = [(one.piece, one.score) for one in model.pieces]
    return _tokenizer_json(model, scored, "[UNK]", ["[PAD]", "[CLS]", "[SEP]", "[MASK]"])


def xlm_roberta_files(content: bytes) -> dict[str, bytes]:
    """Its ids are fairseq's, which has four special pieces where SentencePiece has three."""
    model, special = _sentencepiece_model(content), ["<s>", "<pad>", "</s>", "<unk>"]
    scored = [(piece, 0.0) for piece in special] + [(p.piece, p.score) for p in model.pieces[3:]]
    return _tokenizer_json(model, [*scored, ("<mask>", 0.0)], "<unk>", [*special, "<mask>"])


def _tokenizer_json(
    model: Any, scored: list[tuple[str, float]], unknown: str, special: list[str]
) -> dict[str, bytes]:
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

    tokenizer = Tokenizer(models.Unigram(scored, [piece for piece, _ in scored].index(unknown)))
    if table := model.normalizer_spec.precompiled_charsmap:
        tokenizer.normalizer = normalizers.Precompiled(table)
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([*special, unknown])
    return {"tokenizer.json": tokenizer.to_str().encode()}


def _sentencepiece_model(content: bytes) -> Any:
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto.FromString(content)  # type: ignore[attr-defined]


def _parsed(content: bytes, kind: str) -> dict[str, Any]:
    """In today's spelling, which early files do not have."""
    import tokenizers

    saved = json.loads(tokenizers.Tokenizer.from_str(content.decode("utf-8-sig")).to_str())
    if saved["model"]["type"] != kind:
        raise ValueError(f"its model is {saved['model']['type']}")
    return saved
