"""Tiny random checkpoints, with the files and the names that Hugging Face gives each family."""

import io
import json
import re
import shutil
import string

import numpy as np
import safetensors.numpy

from nq.data.readers import synthetic

WIDTH, INNER = 16, 32
FAMILIES = ("bert", "roberta", "albert")
NEWER_FAMILIES = ("distilbert", "xlm-roberta", "electra", "deberta-v2", "modernbert")
EVERY_FAMILY = FAMILIES + NEWER_FAMILIES
_SIZES = {
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": INNER,
    "max_position_embeddings": 512,
}
_BLOCK = (
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "intermediate.dense", "output.dense"),
    *("attention.output.LayerNorm", "output.LayerNorm"),
)


def write_checkpoint(folder, family, seed=0):
    folder.mkdir(parents=True)
    config, prefix, shapes = globals()["_" + family.replace("-", "_")](folder)
    shapes = {f"{prefix}.{name}": shape for name, shape in shapes.items()}
    shapes |= _layers({"qa_outputs": (2, WIDTH)})
    rng = np.random.default_rng(seed)
    arrays = {
        name: (rng.normal(0, 0.1, shape) + name.lower().endswith("norm.weight")).astype(np.float32)
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": family, **config}))
    (folder / "encoder.gin").write_text(
        f"include 'encoders/from_checkpoint.gin'\ncheckpoint_encoder.weights = {str(folder)!r}\n"
    )
    (folder / "tiny.gin").write_text(
        "include 'encoder.gin'\nMAX_LENGTH = 48\nSTRIDE = 16\nPREDICT_STRIDE = None\n"
        "BATCH_SIZE = 16\nLEARNING_RATE = 1e-2\nHardware.precision = 'float32'\n"
    )
    return folder


def write_ranker(folder, bert):
    """A copy of a BERT checkpoint, with a ranking head beside its span head."""
    shutil.copytree(bert, folder)
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    rng = np.random.default_rng(0)
    for name, shape in {"bert.pooler.dense": (WIDTH, WIDTH), "classifier": (1, WIDTH)}.items():
        arrays[f"{name}.weight"] = rng.normal(size=shape).astype(np.float32)
        arrays[f"{name}.bias"] = np.zeros(shape[:1], np.float32)
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    return folder


def write_small_ranker(folder, bert):
    """With smaller layers than `bert`. Its ranker.gin puts it in the shipped ranker's place."""
    write_ranker(folder, bert)
    inner, arrays = INNER // 2, safetensors.numpy.load_file(folder / "model.safetensors")
    for name, array in arrays.items():
        if "layer.0" in name:
            arrays[name] = array[
                tuple(slice(inner if n == INNER else n) for n in array.shape)
            ].copy()
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"intermediate_size": inner}
    (folder / "config.json").write_text(json.dumps(config))
    settings = {"weights": str(folder), "hidden_size": WIDTH, "num_layers": 1, "num_heads": 2}
    settings |= {"intermediate_size": inner, "vocab_size": config["vocab_size"]}
    lines = [f"Ranker.{name} = {value!r}\n" for name, value in settings.items()]
    (folder / "ranker.gin").write_text("Recipe.ranker = @Ranker()\n" + "".join(lines))
    return folder


def make_cased(folder):
    """Capitals take the places of a WordPiece vocabulary's last unused pieces."""
    pieces = (folder / "vocab.txt").read_text().split("\n")
    pieces[35:41] = ["Far", "Mill", "When", "It", "F", "W"]
    (folder / "vocab.txt").write_text("\n".join(pieces))
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    return folder


def _bert(folder):
    config = _SIZES | {"vocab_size": _wordpiece(folder), "type_vocab_size": 2}
    return config, "bert", _like_bert(config)


def _roberta(folder, vocabulary=None):
    config = _SIZES | {"max_position_embeddings": 514, "type_vocab_size": 1}
    config["vocab_size"] = (vocabulary or _byte_pairs)(folder)
    return config, "roberta", _like_bert(config)


def _albert(folder):
    config = _SIZES | {"vocab_size": _sentencepiece(folder), "type_vocab_size": 2}
    config |= {"num_hidden_layers": 2, "embedding_size": 8, "hidden_act": "gelu_new"}
    names = "attention.query attention.key attention.value attention.dense ffn ffn_output"
    names += " attention.LayerNorm full_layer_layer_norm"
    shapes = _like_bert(config, "encoder.albert_layer_groups.0.albert_layers.0", names.split())
    return config, "albert", shapes | _layers({"encoder.embedding_hidden_mapping_in": (WIDTH, 8)})


def _distilbert(folder):
    config = {"vocab_size": _wordpiece(folder), "max_position_embeddings": 512}
    config |= {"dim": WIDTH, "n_layers": 1, "n_heads": 2, "hidden_dim": INNER}
    names = [f"attention.{name}_lin" for name in ("q", "k", "v", "out")]
    names += ["ffn.lin1", "ffn.lin2", "sa_layer_norm", "output_layer_norm"]
    return config, "distilbert", _like_bert(config, "transformer.layer.0", names)


def _xlm_roberta(folder):
    """With SentencePiece's file alone. Its ids gain <pad> and <mask>."""
    words = sorted({f"\u2581{word}" for word in re.findall(r"[a-z]{2,}", " ".join(_sentences()))})
    settings = {"user_defined_symbols": words, "vocab_size": 300}
    return _roberta(
        folder, lambda _: _sentencepiece(folder, "sentencepiece.bpe.model", settings) + 2
    )


def _electra(folder):
    config = _SIZES | {"vocab_size": _wordpiece(folder), "type_vocab_size": 2, "embedding_size": 8}
    return config, "electra", _like_bert(config) | _layers({"embeddings_project": (WIDTH, 8)})


def _deberta_v2(folder):
    special = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "pad_piece": "[PAD]"}
    special |= {"bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    config = _SIZES | {"vocab_size": _sentencepiece(folder, "spm.model", special) + 8}
    config |= {"relative_attention": True, "position_biased_input": False, "share_att_key": True}
    config |= {"norm_rel_ebd": "layer_norm", "pos_att_type": "p2c|c2p", "position_buckets": 16}
    shapes = _like_bert(config, names=[f"{name}_proj" for name in _BLOCK[:3]] + [*_BLOCK[3:]])
    del shapes["embeddings.position_embeddings.weight"]
    shapes |= {"encoder.rel_embeddings.weight": (32, WIDTH)}
    return config, "deberta", shapes | _layers({"encoder.LayerNorm": (WIDTH,)})


def _modernbert(folder):
    """A global layer, then a local one."""
    tokenizer = _byte_tokenizer_json(folder)
    config = _SIZES | {"vocab_size": tokenizer.get_vocab_size(), "num_hidden_layers": 2}
    config |= {"max_position_embeddings": 8192, "local_attention": 16}
    special = {"pad": "[PAD]", "bos": "[CLS]", "cls": "[CLS]", "eos": "[SEP]", "sep": "[SEP]"}
    config |= {f"{name}_token_id": tokenizer.token_to_id(one) for name, one in special.items()}
    block = {"attn.Wqkv": (3 * WIDTH, WIDTH), "attn.Wo": (WIDTH, WIDTH), "mlp_norm": (WIDTH,)}
    block |= {"mlp.Wi": (2 * INNER, WIDTH), "mlp.Wo": (WIDTH, INNER)}
    shapes = {"embeddings.tok_embeddings": (config["vocab_size"], WIDTH)}
    shapes |= {f"layers.{n}.{name}": shape for n in (0, 1) for name, shape in block.items()}
    shapes |= dict.fromkeys(("embeddings.norm", "layers.1.attn_norm", "final_norm"), (WIDTH,))
    return config, "model", {f"{name}.weight": shape for name, shape in shapes.items()}


def _like_bert(config, block="encoder.layer.0", names=_BLOCK):
    narrow = config.get("embedding_size", WIDTH)
    rows = {"word": "vocab_size", "position": "max_position_embeddings"}
    rows |= {"token_type": "type_vocab_size"} if "type_vocab_size" in config else {}
    tables = {f"embeddings.{k}_embeddings.weight": (config[v], narrow) for k, v in rows.items()}
    sizes = [(WIDTH, WIDTH)] * 4 + [(INNER, WIDTH), (WIDTH, INNER), (WIDTH,), (WIDTH,)]
    layers = {f"{block}.{name}": size for name, size in zip(names, sizes, strict=True)}
    return tables | _layers(layers | {"embeddings.LayerNorm": (narrow,)})


def _layers(shapes):
    return {
        f"{name}.{kind}": part
        for name, shape in shapes.items()
        for kind, part in (("weight", shape), ("bias", shape[:1]))
    }


def _sentences():
    examples = synthetic.generate(200, seed=0)
    return [" ".join([e.question, *(w for w in e.words if w[0] != "<")]) for e in examples]


def _wordpiece(folder):
    letters = string.ascii_lowercase + string.digits
    words = sorted(set(re.findall(r"[a-z]{2,}", " ".join(_sentences()).lower())))
    pieces = ["[PAD]", *(f"[unused{n}]" for n in range(40)), "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces += [*letters, *string.punctuation, *(f"##{letter}" for letter in letters), *words]
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    return len(pieces)


def _byte_pairs(folder):
    import tokenizers

    tokenizer = tokenizers.ByteLevelBPETokenizer(add_prefix_space=True)
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    tokenizer.train_from_iterator(_sentences(), 500, special_tokens=special, show_progress=False)
    tokenizer.save_model(str(folder))
    return tokenizer.get_vocab_size()


def _sentencepiece(folder, name="spiece.model", special=None):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentence.lower() for sentence in _sentences()),
        model_writer=model,
        hard_vocab_limit=False,
        minloglevel=2,
        **{"vocab_size": 120} | (special or {"control_symbols": ["[CLS]", "[SEP]"]}),
    )
    (folder / name).write_bytes(model.getvalue())
    return len(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()))


def _byte_tokenizer_json(folder):
    import tokenizers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([f" {one}" for one in _sentences()], 500, show_progress=False)
    tokenizer.add_special_tokens(["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"])
    tokenizer.add_tokens([f"[unused{number}]" for number in range(20)])
    edges = [(token, tokenizer.token_to_id(token)) for token in ("[SEP]", "[CLS]")]
    tokenizer.post_processor = tokenizers.processors.BertProcessing(*edges)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer
