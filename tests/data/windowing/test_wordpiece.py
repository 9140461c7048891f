"""WordPiece splits words in Python as its graph does, which a SavedModel holds."""

import string
import unicodedata

import pytest
import tensorflow as tf

from nq.data.windowing.tokenizers import WordPiece

LETTERS = string.ascii_letters + "жéςδ\u03c3\u03bf"
PIECES = ["[UNK]", "...", "中", *string.punctuation, *LETTERS, *(f"##{one}" for one in LETTERS)]
FILES = {"vocab.txt": "\n".join(PIECES).encode()}
WORDS = ["", "...", "##a", "[UNK]", "ΟΔΟΣ", "İ", "É", "a\0b", "☃.a"]
WORDS += [
    letter * count + end for letter in ("a", "ж") for count in (50, 51, 100, 101) for end in " ."
]


@pytest.mark.parametrize("settings", [{}, {"lower_case": False}, {"keep_accents": True}], ids=str)
def test_both_forms_give_the_same_pieces(settings):
    # The libraries know different versions of Unicode, and so differ on its newest marks.
    known = (chr(code) for code in [*range(0x4000), *range(0x4000, 0x30000, 11)])
    characters = [one for one in known if unicodedata.ucd_3_2_0.category(one) not in ("Cn", "Cs")]
    words, tokenizer = WORDS + [f"a{one}B" for one in characters], WordPiece(**settings)
    in_graph = tokenizer.tensor_splitter(FILES)(tf.constant(words)).to_list()
    both = zip(words, tokenizer.splitter(FILES)(words), in_graph, strict=True)
    assert [word for word, ours, theirs in both if ours != theirs] == []
