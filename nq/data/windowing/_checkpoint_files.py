"""A checkpoint's vocabulary and casing, from whichever of the usual files it has."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable

import msgspec

from nq.data.windowing.tokenizers import Tokenizer, Vocabulary, _refusing
from nq.system import files, hub
from nq.system.errors import MachineError, NqError


class _Normalizer(msgspec.Struct):
    lowercase: bool | None = None


class _Casing(msgspec.Struct):
    do_lower_case: bool | None = None  # in tokenizer_config.json
    normalizer: _Normalizer | None = None  # in tokenizer.json


def read_vocabulary(
    tokenizer: Tokenizer, source: str, revision: str | None, added_tokens: tuple[str, ...]
) -> Vocabulary:
    try:
        return read_own_files(tokenizer, source, revision, added_tokens)
    except MachineError:
        raise
    except NqError:
        for name, convert in tokenizer.MADE_FROM.items():
            if path := hub._optional_file(source, name, revision):
                content = files.read_bytes(path)
                with _refusing(path, tokenizer):
                    contents = _converted(convert, content)
                return Vocabulary(tokenizer, contents, added_tokens, os.path.dirname(path))
        raise


def read_own_files(
    tokenizer: Tokenizer, source: str, revision: str | None, added_tokens: tuple[str, ...]
) -> Vocabulary:
    paths = {name: hub.pretrained_file(source, name, revision) for name in tokenizer.FILES}
    contents = {name: files.read_bytes(path) for name, path in paths.items()}
    folder = os.path.dirname(next(iter(paths.values()), ""))
    return Vocabulary(tokenizer, contents, added_tokens, folder)


def with_its_casing(tokenizer: Tokenizer, source: str, revision: str | None) -> Tokenizer:
    """Lower-casing as the checkpoint does, if the tokenizer has that setting and the files say."""
    if hasattr(tokenizer, "lower_case") and (said := _lower_case(source, revision)) is not None:
        return dataclasses.replace(tokenizer, lower_case=said)  # type: ignore[type-var]
    return tokenizer


def _lower_case(source: str, revision: str | None) -> bool | None:
    for name in ("tokenizer_config.json", "tokenizer.json"):  # as transformers ranks them
        if path := hub._optional_file(source, name, revision):
            try:
                said = msgspec.json.decode(files.read_bytes(path).decode("utf-8-sig"), type=_Casing)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise NqError(f"{path}: broken JSON: {error}") from None
            lower_case = said.normalizer.lowercase if said.normalizer else said.do_lower_case
            if lower_case is not None:
                return lower_case
    if path := hub._optional_file(source, "vocab.txt", revision):
        return not re.search(rb"(?m)^[A-Z][a-z]+\r?$", files.read_bytes(path))
    return None


@functools.lru_cache(maxsize=2)
def _converted(convert: Callable[[bytes], dict[str, bytes]], content: bytes) -> dict[str, bytes]:
    return convert(content)  # It can take seconds, and each stage of a run needs it.
