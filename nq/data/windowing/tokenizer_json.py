"""Any vocabulary that Hugging Face's `tokenizers` saves as tokenizer.json."""

import functools
import json
from collections.abc import Mapping
from typing import Any

from nq.config.parts import configurable
from nq.data.windowing import _conversions
from nq.data.windowing.tokenizers import Split, Tokenizer


@configurable
class TokenizerJson(Tokenizer):
    """Each word is split as if it followed a space. No text becomes a special or unused piece."""

    FILES = ("tokenizer.json",)

    def pieces(self, files: Mapping[str, bytes]) -> list[str]:
        return list(_summary(files["tokenizer.json"])[0])

    def splitter(self, files: Mapping[str, bytes]) -> Split:
        import tokenizers

        saved = json.loads(files["tokenizer.json"]) | {"truncation": None, "padding": None}
        added = saved.get("added_tokens", ())
        for token in added:
            token["special"] |= token["content"].startswith("[unused")  # They hold our tags.
        if isinstance(scored := saved["model"]["vocab"], list):
            special = {token["content"] for token in added if token["special"]}
            listed = special.intersection(piece for piece, _ in scored)
            # A unigram model would match them like any other piece, but no word has a space.
            scored[:] = [[f" {piece}" if piece in listed else piece, s] for piece, s in scored]
            saved["added_tokens"] = [token for token in added if token["content"] not in listed]
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(saved))
        tokenizer.encode_special_tokens = True
        encode = functools.partial(tokenizer.encode, add_special_tokens=False)
        return lambda words: [encode(f" {word}").ids if word else [] for word in words]

    def readable(self, piece: str) -> str:
        """For byte-level pieces."""
        import tokenizers

        return tokenizers.decoders.ByteLevel().decode([piece])

    def checksums(self, files: Mapping[str, bytes]) -> dict[str, str]:
        return {}

    def _rules(self, files: Mapping[str, bytes]) -> tuple[object, ...]:
        return _summary(files["tokenizer.json"])[1:]


@configurable
class UnigramJson(TokenizerJson):
    """One that began as a SentencePiece model."""

    def readable(self, piece: str) -> str:
        return piece.replace("\u2581", " ")


@functools.lru_cache(maxsize=2)
def _summary(content: bytes) -> tuple[Any, ...]:
    """The pieces, and then the rules. Parsing a large vocabulary takes half a second."""
    saved = json.loads(content)
    merges = [m if isinstance(m, str) else " ".join(m) for m in saved["model"].get("merges", ())]
    steps = json.dumps([saved.get("normalizer"), saved.get("pre_tokenizer")], sort_keys=True)
    return _conversions.listed_pieces(saved), steps, merges
