"""Words kept as one text give what a list of strings gives."""

import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nq.data.windowing import pieces
from nq.data.windowing.pieces import PieceCache
from nq.data.words import Words
from tests.builders import recipe_of

# Long words that share their first bytes, NULs, empty words and letters of several bytes.
WORD = st.builds(str.__add__, st.sampled_from(["", "a" * 13]), st.text("ab\0é<>P", max_size=5))
LISTS = st.lists(WORD, max_size=30).filter(lambda words: words != [""])


@given(LISTS, st.slices(30))
def test_words_read_like_a_list(listed, part):
    words = Words.of(" ".join(listed))
    assert [words[index] for index in range(-len(listed), len(listed))] == listed * 2
    assert list(words[part]) == listed[part] and list(words[part][1:]) == listed[part][1:]
    assert pickle.loads(pickle.dumps(words)) == listed != [*listed, "x"]
    with pytest.raises(IndexError):
        words[len(listed)]


@pytest.mark.parametrize("slot_bits", [1, 18])
def test_the_table_of_recent_words_changes_no_piece(slot_bits, tiny, monkeypatch):
    monkeypatch.setattr(pieces, "_SLOT_BITS", slot_bits)
    recipe = recipe_of(tiny)
    fast, plain = (PieceCache(recipe.vocabulary(), recipe.markup) for _ in range(2))

    @settings(deadline=None)
    @given(LISTS)
    def check(listed):
        given_, wanted = fast.encode(Words.of(" ".join(listed))), plain.encode(listed)
        assert [part.tolist() for part in given_] == [part.tolist() for part in wanted]

    check()
