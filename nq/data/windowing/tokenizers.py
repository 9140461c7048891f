"""Words to piece ids, and the special tokens around a question and its text.

Each `*_files` function makes a tokenizer's files from another form, since transformers 5
saves tokenizer.json alone, and older checkpoints may have only SentencePiece's file.
"""

import abc
import base64
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import regex

from nq.config.parts import Part, configurable, new_setting
from nq.system import checksums
from nq.system.errors import NqError
from nq.system.files import as_text
from nq.system.runtime import on_this_host

Split = Callable[[list[str]], list[list[int]]]

UNKNOWN = "[UNK]"
_CONTROL = r"[^\P{Cc}\t\n\r]|[\p{Cf}\p{Co}" "\ufffd]"
_MARK = r"\p{Mn}"
# Punctuation and Chinese characters stand alone.
_ALONE = (
    r"\p{P}!-/:-@\[-`{-~\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    r"\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
_PART = regex.compile(rf"[{_ALONE}]|[^{_ALONE}\p{{White_Space}}]+")
_MOST_BYTES = 100  # in a part that has pieces


class Tokenizer(Part, abc.ABC):
    """A kind of vocabulary. A window is `opening question separator text closing`."""

    FILES: ClassVar[tuple[str, ...]]
    # For a checkpoint that lacks FILES: another file of its, and what makes them from that.
    MADE_FROM: ClassVar[Mapping[str, Callable[[bytes], dict[str, bytes]]]] = {}
    OPENING: ClassVar[tuple[str, ...]] = ("[CLS]",)
    SEPARATOR: ClassVar[tuple[str, ...]] = ("[SEP]",)
    CLOSING: ClassVar[tuple[str, ...]] = ("[SEP]",)

    @property
    def num_special_tokens(self) -> int:
        return len(self.OPENING + self.SEPARATOR + self.CLOSING)

    @abc.abstractmethod
    def pieces(self, files: Mapping[str, bytes]) -> list[str]:
        """Every piece, by id."""

    @abc.abstractmethod
    def splitter(self, files: Mapping[str, bytes]) -> Split:
        """A function from words to each word's piece ids."""

    def for_text(self, files: Mapping[str, bytes]) -> Any:
        """A `tokenizers.Tokenizer` for running text, which tells where each piece lies."""
        raise NqError(f"{type(self).__name__} has no for_text, which WrittenText needs")

    def readable(self, piece: str) -> str:
        """Its text, with a leading space if it starts a word."""
        return f" {piece}"

    def split_rules(self, files: Mapping[str, bytes]) -> tuple[object, ...]:
        """What the fingerprint needs of the files, besides the pieces."""
        return ()

    def checksums(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Of each file that splits words by more than the fingerprint covers."""
        return {
            name: checksums.of_text(content.splitlines(keepends=True))
            for name, content in files.items()
        }


@dataclasses.dataclass(frozen=True, eq=False)
class Vocabulary:
    """A tokenizer with its files and the recipe's added tokens."""

    tokenizer: Tokenizer
    files: Mapping[str, bytes]
    added_tokens: tuple[str, ...] = ()
    folder: str = ""  # where its files are from, for messages
    named_tokens: tuple[str, ...] = ()  # as in Markup

    def __reduce__(self) -> tuple:
        fields = dataclasses.fields(self)
        return Vocabulary, tuple(getattr(self, field.name) for field in fields)  # without caches

    def check(self) -> None:
        """Refuses files that cannot be used, before a page is blamed for them."""
        kind = self.tokenizer
        self.special_ids((*kind.OPENING, *kind.SEPARATOR, *kind.CLOSING))

    @functools.cached_property
    def pieces(self) -> list[str]:
        """Every piece by id. Added tokens fill the unused slots, then extend the vocabulary."""
        pieces = self._original_pieces.copy()
        pieces += [""] * (self.size - len(pieces))
        for token, index in self.added_ids.items():
            pieces[index] = token
        return pieces

    def readable_pieces(self) -> list[str]:
        kind = self.tokenizer
        whole = {*self.added_tokens, *kind.OPENING, *kind.SEPARATOR, *kind.CLOSING}
        return [f" {piece}" if piece in whole else kind.readable(piece) for piece in self.pieces]

    @functools.cached_property
    def added_ids(self) -> dict[str, int]:
        pieces = self._original_pieces
        unused = [index for index, piece in enumerate(pieces) if piece.startswith("[unused")]
        free = itertools.chain(unused, itertools.count(len(pieces)))
        ids = {token: self._ids[token] for token in self.named_tokens if token in self._ids}
        # A vocabulary that has most of them was trained with the others as unknown.
        settled = set(self.named_tokens) if 2 * len(ids) > len(self.named_tokens) else ids
        new = [token for token in self.added_tokens if token not in settled]
        return ids | dict(zip(new, free, strict=False))

    def marker_id(self, token: str) -> int:
        """That of an added token. With named tokens, that of any piece, or the unknown one."""
        if token in self.added_ids or not self.named_tokens:
            return self.added_ids[token]
        index = self._ids.get(token, -1)
        is_known = index >= 0 and self.pieces[index] == token  # An unused slot may be taken.
        return index if is_known else self.added_ids[UNKNOWN]

    @property
    def size(self) -> int:
        return max(len(self._original_pieces), max(self.added_ids.values(), default=0) + 1)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for two vocabularies that split text alike, wherever their files came from."""
        kind = self.tokenizer
        described = repr((kind, self._original_pieces, *kind.split_rules(self.files)))
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    @property
    def checksums(self) -> dict[str, str]:
        return self.tokenizer.checksums(self.files)

    def as_first_released(self) -> "Vocabulary":
        """As it split words for the models of nq 0.2.0 and earlier, which keep that."""
        if not isinstance(self.tokenizer, WordPiece):
            return self
        return dataclasses.replace(self, tokenizer=dataclasses.replace(self.tokenizer, folds=True))

    @functools.cached_property
    def split(self) -> Split:
        with self._reading():
            return _cached_splitter(self.tokenizer, tuple(self.files.items()))

    @functools.cached_property
    def for_text(self) -> Any:
        with self._reading():
            return self.tokenizer.for_text(self.files)

    def special_ids(self, tokens: Sequence[str]) -> list[int]:
        pieces = self._original_pieces
        if missing := [token for token in tokens if token not in pieces]:
            paths = _any_of(self.folder, self.tokenizer.FILES)
            raise NqError.at(paths, f"lacks the special token {missing[0]}")
        return list(map(pieces.index, tokens))

    @functools.cached_property
    def _original_pieces(self) -> list[str]:
        with self._reading():
            return self.tokenizer.pieces(self.files)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {piece: index for index, piece in enumerate(self._original_pieces)}

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        return refusing_bad_files(self.folder, self.tokenizer.FILES, self.tokenizer)


@contextlib.contextmanager
def refusing_bad_files(folder: str, names: Sequence[str], tokenizer: Tokenizer) -> Iterator[None]:
    """Blames the named files for an error. A tokenizer gets their bytes, and not their folder."""
    try:
        yield
    except NqError as error:
        if error.path and error.path.partition(":")[0] in names:
            error.path = os.path.join(folder, error.path)
        raise
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # The tokenizers' libraries raise plain Exception too.
        kind, cause = type(tokenizer).__name__, str(error).partition("\n")[0]
        raise NqError.at(_any_of(folder, names), f"is not a {kind} vocabulary: {cause}") from None


def _any_of(folder: str, names: Sequence[str]) -> str:
    return " or ".join(os.path.join(folder, name) for name in names)


@functools.lru_cache(maxsize=4)
def _cached_splitter(tokenizer: Tokenizer, files: tuple[tuple[str, bytes], ...]) -> Split:
    return tokenizer.splitter(dict(files))  # It may take a second, and each stage needs it.


def _wordpiece_files(content: bytes) -> dict[str, bytes]:
    pieces = _listed_pieces(_parse_tokenizer_json(content, "WordPiece"))
    return {"vocab.txt": "".join(f"{piece}\n" for piece in pieces).encode()}


def _added_rule() -> Any:
    """Stored fingerprints hash a tokenizer's repr, so this enters them through `split_rules`."""
    return dataclasses.field(default=False, repr=False, metadata=new_setting(False).metadata)


@configurable
class WordPiece(Tokenizer):
    """BERT's: control characters are dropped, and then lower case, NFD, and no marks."""

    lower_case: bool = True  # also strips accents, unless they are kept
    keep_accents: bool = _added_rule()
    # True normalizes as tensorflow-text does, and not as BERT: "km²" is "km2", and "ß" is "ss".
    folds: bool = _added_rule()

    FILES = ("vocab.txt",)
    MADE_FROM: ClassVar = {"tokenizer.json": _wordpiece_files}

    def pieces(self, files: Mapping[str, bytes]) -> list[str]:
        pieces = as_text(files["vocab.txt"], "vocab.txt").rstrip("\r\n").split("\n")
        if UNKNOWN not in pieces:
            raise ValueError(f"it has no line {UNKNOWN}")
        return pieces

    def tensor_splitter(self, files: Mapping[str, bytes]) -> Callable[[Any], Any]:
        """A TensorFlow function from strings [words] to ragged ids [words, (pieces)]."""
        import tensorflow as tf
        import tensorflow_text

        strips_accents = self._strips_accents
        tokenizer = tensorflow_text.FastWordpieceTokenizer(
            self.pieces(files), token_out_type=tf.int32
        )

        def normalized(words: tf.Tensor) -> tf.Tensor:
            if self.folds:
                if self.lower_case and self.keep_accents:
                    words = tf.strings.lower(words, "utf-8")
                return tensorflow_text.FastBertNormalizer(strips_accents).normalize(words)
            words = tf.strings.regex_replace(words, _CONTROL, "")
            if self.lower_case:
                words = tf.strings.lower(words, "utf-8")
            if strips_accents:
                words = tensorflow_text.normalize_utf8(words, "NFD")
                words = tf.strings.regex_replace(words, _MARK, "")
            return words

        return lambda words: tokenizer.tokenize(normalized(words))

    def splitter(self, files: Mapping[str, bytes]) -> Split:
        """Gives the pieces of `tensor_splitter`, but without the seconds that its import takes."""
        if self.folds:
            return self._through_tensorflow(files)
        if len(set(pieces := self.pieces(files))) < len(pieces):  # The graph would refuse it too.
            raise ValueError("it lists a piece twice")
        tokenize = self.for_text(files).model.tokenize
        controls, marks = map(regex.compile, (_CONTROL, _MARK))

        def split(word: str) -> list[int]:
            if word.isascii() and word.isalnum():  # as most are
                return [piece.id for piece in tokenize(word.lower() if self.lower_case else word)]
            word = controls.sub("", word)
            word = word.lower() if self.lower_case else word
            if self._strips_accents:
                word = marks.sub("", unicodedata.normalize("NFD", word))
            parts = _PART.findall(word)
            parts = [UNKNOWN if len(part.encode()) > _MOST_BYTES else part for part in parts]
            return [piece.id for part in parts for piece in tokenize(part)]

        return lambda words: list(map(split, words))

    @property
    def _strips_accents(self) -> bool:
        return self.lower_case and not self.keep_accents

    def _through_tensorflow(self, files: Mapping[str, bytes]) -> Split:
        import tensorflow as tf

        with on_this_host():
            split_tensor = self.tensor_splitter(files)

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
        def tokenize(words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.device("/device:CPU:0"):
                ragged = split_tensor(words)
            return ragged.flat_values, ragged.row_splits

        with on_this_host():
            traced = tokenize.get_concrete_function()  # It costs less to call.

        def split(words: list[str]) -> list[list[int]]:
            with on_this_host():
                parts = traced(tf.constant(words, tf.string))
            ids, bounds = (part.numpy().tolist() for part in parts)
            return [ids[start:end] for start, end in itertools.pairwise(bounds)]

        return split

    def for_text(self, files: Mapping[str, bytes]) -> Any:
        import tokenizers

        ids = {piece: index for index, piece in enumerate(self.pieces(files))}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token=UNKNOWN))
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            strip_accents=self._strips_accents, lowercase=self.lower_case
        )
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        return tokenizer

    def readable(self, piece: str) -> str:
        return piece[2:] if piece.startswith("##") else f" {piece}"

    def split_rules(self, files: Mapping[str, bytes]) -> tuple[object, ...]:
        rules = {"keep_accents": self.lower_case and self.keep_accents, "folds": self.folds}
        return tuple(name for name, is_on in rules.items() if is_on)

    def checksums(self, files: Mapping[str, bytes]) -> dict[str, str]:
        return {}


def _byte_pair_files(content: bytes) -> dict[str, bytes]:
    saved = _parse_tokenizer_json(content, "BPE")
    ids = {piece: index for index, piece in enumerate(_listed_pieces(saved))}
    merges = "".join(f"{first} {second}\n" for first, second in saved["model"]["merges"])
    return {
        "vocab.json": json.dumps(ids).encode(),
        "merges.txt": f"#version: 0.2\n{merges}".encode(),
    }


@configurable
class BytePairs(Tokenizer):
    """RoBERTa's byte-level BPE. Each word is split as if it followed a space."""

    FILES = ("vocab.json", "merges.txt")
    MADE_FROM: ClassVar = {"tokenizer.json": _byte_pair_files}
    OPENING = ("<s>",)
    SEPARATOR = ("</s>", "</s>")
    CLOSING = ("</s>",)

    def pieces(self, files: Mapping[str, bytes]) -> list[str]:
        ids = json.loads(files["vocab.json"])
        return sorted(ids, key=ids.get)

    def splitter(self, files: Mapping[str, bytes]) -> Split:
        tokenizer = self.for_text(files, add_prefix_space=True)
        return lambda words: [tokenizer.encode(word).ids for word in words]

    def for_text(self, files: Mapping[str, bytes], add_prefix_space: bool = False) -> Any:
        import tokenizers

        merges = [line.decode().partition(" ")[::2] for line in _merges(files)]
        model = tokenizers.models.BPE(json.loads(files["vocab.json"]), merges)
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space)
        return tokenizer

    def readable(self, piece: str) -> str:
        import tokenizers

        return tokenizers.decoders.ByteLevel().decode([piece])

    def checksums(self, files: Mapping[str, bytes]) -> dict[str, str]:
        return {"merges.txt": checksums.of_text([b"\n".join(_merges(files))])}


def _merges(files: Mapping[str, bytes]) -> list[bytes]:
    lines = files["merges.txt"].splitlines()
    return [line for line in lines if line and not line.startswith(b"#version:")]


def _sentencepiece_files(content: bytes) -> dict[str, bytes]:
    saved, model = _parse_tokenizer_json(content, "Unigram"), _sentencepiece_model(b"")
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


@configurable
class SentencePiece(Tokenizer):
    """ALBERT's vocabulary, with the clean-up that it was trained on."""

    lower_case: bool = True

    FILES = ("spiece.model",)
    MADE_FROM: ClassVar = {"tokenizer.json": _sentencepiece_files}

    def pieces(self, files: Mapping[str, bytes]) -> list[str]:
        import sentencepiece

        model = sentencepiece.SentencePieceProcessor(model_proto=files["spiece.model"])
        return model.id_to_piece(list(range(len(model))))

    def splitter(self, files: Mapping[str, bytes]) -> Split:
        model, tokenizer = self._unigram(files)
        return lambda words: [tokenizer.encode(model.normalize(self._clean(w))).ids for w in words]

    def for_text(self, files: Mapping[str, bytes]) -> Any:
        from tokenizers import Regex, normalizers

        _, tokenizer = self._unigram(files)
        steps = [normalizers.Replace(Regex("``|''"), '"'), normalizers.NFKD()]
        steps += [
            normalizers.StripAccents(),
            *([normalizers.Lowercase()] if self.lower_case else []),
        ]
        if table := _sentencepiece_model(
            files["spiece.model"]
        ).normalizer_spec.precompiled_charsmap:
            steps.append(normalizers.Precompiled(table))
        steps.append(normalizers.Replace(Regex(r"\s+"), " "))
        tokenizer.normalizer = normalizers.Sequence(steps)
        return tokenizer

    def _unigram(self, files: Mapping[str, bytes]) -> tuple[Any, Any]:
        """SentencePiece's own model, and one without a normalizer that splits as ALBERT's did."""
        import sentencepiece
        import tokenizers

        model = sentencepiece.SentencePieceProcessor(model_proto=files["spiece.model"])
        scored = []
        for index, piece in enumerate(self.pieces(files)):
            # ALBERT never saw a piece that ends in a digit and a comma, though it lists some.
            is_barred = model.is_control(index) or re.search(r"\d,$", piece)
            penalty = 100 if is_barred else 0
            scored.append((piece, model.get_score(index) - penalty))
        tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(scored, model.unk_id()))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        return model, tokenizer

    def readable(self, piece: str) -> str:
        return piece.replace("\u2581", " ")

    def _clean(self, word: str) -> str:
        word = unicodedata.normalize("NFKD", word.replace("``", '"').replace("''", '"'))
        word = "".join(letter for letter in word if unicodedata.category(letter)[0] != "M")
        return word.lower() if self.lower_case else word


@configurable
class TokenizerJson(Tokenizer):
    """Any vocabulary that Hugging Face's `tokenizers` saves as tokenizer.json.

    Each word is split as if it followed a space. No text becomes a special or unused piece.
    """

    FILES = ("tokenizer.json",)

    def pieces(self, files: Mapping[str, bytes]) -> list[str]:
        return list(_pieces_and_rules(files["tokenizer.json"])[0])

    def splitter(self, files: Mapping[str, bytes]) -> Split:
        encode = functools.partial(self.for_text(files).encode, add_special_tokens=False)
        return lambda words: [encode(f" {word}").ids if word else [] for word in words]

    def for_text(self, files: Mapping[str, bytes]) -> Any:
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
        return tokenizer

    def readable(self, piece: str) -> str:
        """For byte-level pieces."""
        import tokenizers

        return tokenizers.decoders.ByteLevel().decode([piece])

    def checksums(self, files: Mapping[str, bytes]) -> dict[str, str]:
        return {}

    def split_rules(self, files: Mapping[str, bytes]) -> tuple[object, ...]:
        return _pieces_and_rules(files["tokenizer.json"])[1:]


@configurable
class UnigramJson(TokenizerJson):
    """A tokenizer.json that was made from a SentencePiece model."""

    def readable(self, piece: str) -> str:
        return piece.replace("\u2581", " ")


def deberta_files(content: bytes) -> dict[str, bytes]:
    model = _sentencepiece_model(content)
    scored = [(entry.piece, entry.score) for entry in model.pieces]
    return _unigram_files(model, scored, "[UNK]", ["[PAD]", "[CLS]", "[SEP]", "[MASK]"])


def xlm_roberta_files(content: bytes) -> dict[str, bytes]:
    """Its ids are fairseq's, which has four special pieces where SentencePiece has three."""
    model, special = _sentencepiece_model(content), ["<s>", "<pad>", "</s>", "<unk>"]
    scored = [(piece, 0.0) for piece in special] + [(p.piece, p.score) for p in model.pieces[3:]]
    return _unigram_files(model, [*scored, ("<mask>", 0.0)], "<unk>", [*special, "<mask>"])


def _unigram_files(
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


def _parse_tokenizer_json(content: bytes, kind: str) -> dict[str, Any]:
    """Passes through `tokenizers`, which brings an early file to today's format."""
    import tokenizers

    saved = json.loads(tokenizers.Tokenizer.from_str(as_text(content, "tokenizer.json")).to_str())
    if saved["model"]["type"] != kind:
        raise ValueError(f"its model is {saved['model']['type']}")
    return saved


@functools.lru_cache(maxsize=2)
def _pieces_and_rules(content: bytes) -> tuple[Any, ...]:
    """Cached, since parsing a large vocabulary takes half a second."""
    saved = json.loads(content)
    merges = [m if isinstance(m, str) else " ".join(m) for m in saved["model"].get("merges", ())]
    steps = json.dumps([saved.get("normalizer"), saved.get("pre_tokenizer")], sort_keys=True)
    return _listed_pieces(saved), steps, merges


def _listed_pieces(saved: dict[str, Any]) -> list[str]:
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
