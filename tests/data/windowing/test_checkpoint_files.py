"""A vocabulary is the same from any of the files that a checkpoint may have."""

import json
import shutil

import pytest
import sentencepiece
import tokenizers

from nq.data.windowing.tokenizers import Vocabulary, WordPiece
from nq.system.errors import NqError
from tests.builders import command, recipe_of, untrained_folder

WORDS = ["Red", "granite", "1867,", "well-known", "Röntgen", "ﬁre", "東京", "a\xa0b", ""]
SPECIAL = ["[CLS]", "[SEP]", "<s>", "</s>", "[unused0]", "x[SEP]y", "<mask>", "[PAD]", "<pad>"]


def as_json(folder, family):
    """The tokenizer that transformers would save."""
    if family == "roberta":
        return tokenizers.ByteLevelBPETokenizer(f"{folder}/vocab.json", f"{folder}/merges.txt")
    if family != "albert":
        return tokenizers.BertWordPieceTokenizer(f"{folder}/vocab.txt")
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString((folder / "spiece.model").read_bytes())
    scored = [(one.piece, one.score) for one in model.pieces]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(scored, 0))
    table = tokenizers.normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = tokenizers.normalizers.Sequence([tokenizers.normalizers.NFKD(), table])
    tokenizer.add_special_tokens(["<s>", "</s>", "[CLS]", "[SEP]"])
    return tokenizer


def with_only_json(checkpoint, folder):
    shutil.copytree(
        checkpoint, folder, ignore=shutil.ignore_patterns("vocab*", "merges*", "*.model")
    )
    as_json(checkpoint, checkpoint.name).save(str(folder / "tokenizer.json"))
    return [str(folder / "tiny.gin")], [f"checkpoint_encoder.weights='{folder}'"]


@pytest.mark.parametrize("family", ["bert", "roberta", "albert", "distilbert", "electra"])
def test_tokenizer_json_alone_gives_the_same_vocabulary(family, checkpoints, tmp_path):
    gin, params = with_only_json(checkpoints[family], tmp_path / "only")
    usual, only = recipe_of(*gin).vocabulary(), recipe_of(*gin, params=params).vocabulary()
    assert only.folder == str(tmp_path / "only") != usual.folder
    assert only.fingerprint == usual.fingerprint
    assert only.split(WORDS + SPECIAL) == usual.split(WORDS + SPECIAL)


def test_its_model_folder_needs_the_checkpoint_no_more(checkpoints, pages, tmp_path):
    folder = untrained_folder(
        tmp_path / "model", *with_only_json(checkpoints["bert"], tmp_path / "b")
    )
    shutil.rmtree(tmp_path / "b")
    command("predict", model_dir=folder, input=pages["test"], output_dir=tmp_path / "out")
    assert len((tmp_path / "out/submission.csv").read_text().splitlines()) == 23


@pytest.mark.parametrize(
    ("family", "name", "shift"),
    [("deberta-v2", "spm.model", 0), ("xlm-roberta", "sentencepiece.bpe.model", 1)],
)
def test_sentencepieces_file_alone_gives_its_own_ids(family, name, shift, checkpoints):
    model = sentencepiece.SentencePieceProcessor(str(checkpoints[family] / name))
    wanted = [[3 if model.is_unknown(i) else i + shift for i in ids] for ids in model.encode(WORDS)]
    assert recipe_of(str(checkpoints[family] / "tiny.gin")).vocabulary().split(WORDS) == wanted


@pytest.mark.parametrize("family", ["xlm-roberta", "deberta-v2", "modernbert"])
def test_a_pages_text_never_becomes_a_special_piece_or_a_tag(family, checkpoints):
    vocabulary = recipe_of(str(checkpoints[family] / "tiny.gin")).vocabulary()
    found = {vocabulary.pieces[i] for ids in vocabulary.split(SPECIAL) for i in ids}
    assert found and not found & {*SPECIAL, *vocabulary.added_tokens}
    readable = vocabulary.readable_pieces()
    assert "".join(readable[i] for i in vocabulary.split(["granites"])[0]) == " granites"


def test_saved_padding_and_truncation_are_ignored(checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints["modernbert"], tmp_path / "saved")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    wanted = [tokenizer.encode(f" {word}", add_special_tokens=False).ids for word in WORDS[:-1]]
    tokenizer.enable_padding(length=20)
    tokenizer.enable_truncation(3)
    tokenizer.save(str(folder / "tokenizer.json"))
    recipe = recipe_of(str(folder / "tiny.gin"), params=[f"checkpoint_encoder.weights='{folder}'"])
    assert recipe.vocabulary().split(WORDS) == [*wanted, []]


@pytest.mark.parametrize("family", ["bert", "distilbert"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tokenizer_config.json", {"do_lower_case": False}),
        ("tokenizer.json", {"normalizer": {"lowercase": False}}),
    ],
)
def test_a_cased_checkpoint_is_recognised(family, name, content, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints[family], tmp_path / "cased")
    (folder / name).write_text(json.dumps(content))
    recipe = recipe_of(str(folder / "tiny.gin"), params=[f"checkpoint_encoder.weights='{folder}'"])
    assert not recipe.encoder.tokenizer.lower_case


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_cut_or_missing_file_is_named(family, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints[family], tmp_path / "c", ignore=lambda *_: ["vocab.txt"])
    recipe = recipe_of(str(folder / "tiny.gin"), params=[f"checkpoint_encoder.weights='{folder}'"])
    (folder / "tokenizer.json").write_text('{"version": "1.0", "mod')
    with pytest.raises(NqError, match=r"c/tokenizer\.json: is not a \w+ vocabulary"):
        recipe.vocabulary()
    (folder / "tokenizer.json").unlink()
    with pytest.raises(NqError, match=r"c/(vocab\.txt|tokenizer\.json): no such file"):
        recipe.vocabulary()


def test_a_model_folders_copy_is_never_made_from_another_file(checkpoints, tmp_path):
    gin, _ = with_only_json(checkpoints["bert"], tmp_path / "copy")
    with pytest.raises(NqError, match=r"copy/vocab\.txt: no such file"):
        recipe_of(*gin).vocabulary(str(tmp_path / "copy"))


def test_a_vocabulary_keeps_its_pieces_whatever_its_line_ends():
    content = "\ufeff[UNK]\r\na\r\r\nb\rc\n\u2028\n\nd\r\n\r\n".encode()
    pieces = Vocabulary(WordPiece(), {"vocab.txt": content}).pieces
    assert pieces == ["[UNK]", "a\r", "b\rc", "\u2028", "", "d"]
    with pytest.raises(NqError, match=r"^own/vocab\.txt:2: is not UTF-8 text; save it as UTF-8$"):
        Vocabulary(WordPiece(), {"vocab.txt": b"[UNK]\ncaf\xe9\n"}, folder="own").check()
