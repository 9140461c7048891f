"""A checkpoint's vocabulary and casing, from whichever of the usual files it has."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable

import msgspec

from nq.data.windowing.tokenizers import Tokenizer, Vocabulary, WordPiece, refusing_bad_files
from nq.system import files, hub
from nq.system.errors import MissingFile, NqError


class _Normalizer(msgspec.Struct):
    """In tokenizer.json."""

    lowercase: bool | None = None
    strip_accents: bool | None = None
    handle_chinese_chars: bool | None = None


class _Settings(msgspec.Struct):
    """In tokenizer_config.json, but for the normalizer."""

    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    keep_accents: bool | None = None
    tokenize_chinese_chars: bool | None = None
    do_basic_tokenize: bool | None = None
    word_tokenizer_type: str | None = None
    normalizer: _Normalizer | None = None


_WORDPIECE_NEEDS: dict[str, object] = {
    "tokenize_chinese_chars": True,
    "do_basic_tokenize": True,
    "word_tokenizer_type": "basic",
}


def read_vocabulary(
    tokenizer: Tokenizer, source: str, revision: str | None, added_tokens: tuple[str, ...]
) -> Vocabulary:
    try:
        return read_own_files(tokenizer, source, revision, added_tokens)
    except MissingFile:
        for name, convert in tokenizer.MADE_FROM.items():
            if path := hub.optional_file(source, name, revision):
                folder, content = os.path.dirname(path), files.read_bytes(path)
                with refusing_bad_files(folder, [name], tokenizer):
                    contents = _converted(convert, content)
                return Vocabulary(tokenizer, contents, added_tokens, folder)
        raise


def read_own_files(
    tokenizer: Tokenizer, source: str, revision: str | None, added_tokens: tuple[str, ...]
) -> Vocabulary:
    paths = {name: hub.pretrained_file(source, name, revision) for name in tokenizer.FILES}
    contents = {name: files.read_bytes(path) for name, path in paths.items()}
    folder = os.path.dirname(next(iter(paths.values()), ""))
    return Vocabulary(tokenizer, contents, added_tokens, folder)


def with_its_casing(tokenizer: Tokenizer, source: str, revision: str | None) -> Tokenizer:
    """Treats case and accents as the checkpoint does. Rules that it cannot follow are refused."""
    if not hasattr(tokenizer, "lower_case"):  # The others' files hold all their rules.
        return tokenizer
    said = _settings(source, revision)
    lower_case = tokenizer.lower_case if said.do_lower_case is None else said.do_lower_case
    changes = {"lower_case": lower_case}
    needed: dict[str, object] = {"keep_accents": False}
    if isinstance(tokenizer, WordPiece):
        changes["keep_accents"] = lower_case and said.strip_accents is False
        needed = _WORDPIECE_NEEDS | ({} if lower_case else {"strip_accents": False})
    for name, value in needed.items():
        if getattr(said, name) not in (None, value):
            raise NqError.at(
                source,
                f"its tokenizer has {name} {getattr(said, name)!r}, but {type(tokenizer).__name__}"
                f" needs {value!r}",
                "to use it all the same, set checkpoint_encoder.lower_case, or with"
                f" Encoder.weights {type(tokenizer).__name__}.lower_case",
            )
    return dataclasses.replace(tokenizer, **changes)  # type: ignore[type-var]


def _settings(source: str, revision: str | None) -> _Settings:
    """From its files in the order in which transformers ranks them, until one gives the casing."""
    said = _read_settings(source, "tokenizer_config.json", revision)
    if said.do_lower_case is None:
        saved = _read_settings(source, "tokenizer.json", revision).normalizer or _Normalizer()
        said.do_lower_case = saved.lowercase
        if said.strip_accents is None:
            said.strip_accents = saved.strip_accents
        if said.tokenize_chinese_chars is None:
            said.tokenize_chinese_chars = saved.handle_chinese_chars
    if said.do_lower_case is None and (path := hub.optional_file(source, "vocab.txt", revision)):
        said.do_lower_case = not re.search(rb"(?m)^[A-Z][a-z]+\r?$", files.read_bytes(path))
    return said


def _read_settings(source: str, name: str, revision: str | None) -> _Settings:
    if not (path := hub.optional_file(source, name, revision)):
        return _Settings()
    try:
        return msgspec.json.decode(files.read_text(path), type=_Settings)
    except msgspec.DecodeError as error:
        raise NqError.at(path, f"broken JSON: {error}") from None


@functools.lru_cache(maxsize=2)
def _converted(convert: Callable[[bytes], dict[str, bytes]], content: bytes) -> dict[str, bytes]:
    return convert(content)  # It can take seconds, and each stage of a run needs it.
