"""What must hold for any page, any logits and any answers. The draws are the same on every run."""

import gzip
import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nq.answers import metrics
from nq.answers.metrics import Prediction
from nq.data.documents.saved_page import from_html
from nq.data.example import Span
from nq.data.readers import formats
from nq.data.readers.reading import Source, read_examples
from nq.data.windowing.windows import Role
from nq.data.words import TAG
from nq.system.errors import NqError
from tests.builders import label, page, recipe_of
from tests.tiny_checkpoints import FAMILIES

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
word = st.sampled_from(
    ["fox", "brick", "1850", ".", "", "<Td>", "``", "[SEP]", "\u00a0"]
) | st.text(st.characters(codec="utf-8", exclude_characters=" <"), max_size=8)
body = st.recursive(
    st.lists(word, max_size=25),
    lambda inner: st.builds(
        lambda tag, parts: [f"<{tag}>", *(one for part in parts for one in part), f"</{tag}>"],
        st.sampled_from(["P", "Table", "Tr", "Ul", "Li"]),
        st.lists(inner, max_size=3),
    ),
    max_leaves=4,
)
examples = st.builds(
    lambda parts, question, example_id: page(
        " ".join(["<H1>", *(one for part in parts for one in part)]),
        question,
        example_id=example_id,
    ),
    st.lists(body, max_size=5),
    st.text(st.characters(codec="utf-8"), max_size=60),
    st.integers(-(2**63), 2**63 - 1),
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "pages"


@seeded
@given(
    st.lists(examples, min_size=1, max_size=3, unique_by=lambda one: one.example_id),
    st.sampled_from([None, 2]),
    *[st.booleans()] * 3,
)
def test_the_reader_gives_back_what_was_written(scratch, pages, indent, as_array, escaped, packed):
    lines = list(map(formats.to_kaggle_json, pages))
    records = list(map(json.loads, lines))
    texts = (
        json.dumps(one, indent=indent, ensure_ascii=escaped)
        for one in ([records] if as_array else records)
    )
    scratch.write_bytes((gzip.compress if packed else bytes)("\r\n".join(texts).encode()))
    assert list(map(formats.to_kaggle_json, read_examples(Source.of(str(scratch))))) == lines


@seeded
@given(examples, st.integers(0, 10**6), st.integers(0, 30), st.binary(max_size=3))
def test_a_damaged_record_is_sound_or_is_refused_in_one_line(scratch, example, place, cut, junk):
    line = formats.to_kaggle_json(example)
    place %= len(line)
    scratch.write_bytes(line[:place] + junk + line[place + cut :])
    try:
        for one in read_examples(Source.of(str(scratch))):
            assert np.all(one.candidates.ends <= len(one.words))
    except NqError as error:
        assert str(error).startswith(f"{scratch}:")


@seeded
@given(
    st.lists(st.sampled_from(["<p>", "</p>", "<table>", "<td>", "<li>", "<b>", "</div>", "a", " "]))
)
def test_any_html_gives_candidates_that_open_and_close(parts):
    document = from_html("".join(parts))
    for start, end in zip(document.candidates.starts, document.candidates.ends, strict=True):
        assert document.words[end - 1] == "</" + document.words[start][1:]
        assert "a" in document.text(Span(start, end))
    assert "".join(document.shown).count("a") == parts.count("a")


@pytest.mark.parametrize("family", FAMILIES)
def test_windows_cover_the_page_and_each_piece_knows_its_word(family, checkpoints, monkeypatch):
    monkeypatch.setattr("nq.data.windowing.pieces._MAX_CACHED_WORDS", 40)
    recipe = recipe_of(str(checkpoints[family] / "tiny.gin"))
    vocabulary = recipe.vocabulary()
    windowing = recipe.windowing(vocabulary)

    @seeded
    @given(examples)
    def check(example):
        tokenized = windowing.page(example, training=False)
        for index, one in enumerate(example.words):
            spelled = recipe.markup.spell(one)
            is_text = isinstance(spelled, str)
            alone = vocabulary.split([spelled])[0] if is_text else [vocabulary.added_ids[one]]
            assert tokenized.ids[tokenized.words == index].tolist() == alone
        covered = set()
        for window in windowing.windows(tokenized, training=False):
            ids = window.input_ids()
            assert len(ids) == len(window.roles) <= recipe.max_length
            assert ids[window.text].tolist() == tokenized.ids[window.start : window.end].tolist()
            for role, edges in zip(
                (Role.CANDIDATE_START, Role.CANDIDATE_END), window.edges, strict=True
            ):
                assert set(np.flatnonzero(window.roles & role)) == {0, *edges}
            covered.update(range(window.start, window.end))
        assert len(covered) == len(tokenized.ids)

    check()


def test_the_decoder_finds_the_span_that_a_plain_search_finds(tiny):
    recipe = recipe_of(tiny, params=["StartEnd.max_pieces=4"])
    windowing = recipe.windowing(recipe.vocabulary())

    @seeded
    @given(examples, st.integers(0, 1000))
    def check(example, seed):
        tokenized, rng = windowing.page(example, training=False), np.random.default_rng(seed)
        windows = windowing.windows(tokenized, training=False)
        outputs = [
            {name: rng.normal(size=48) for name in ("start", "end", "long")} for _ in windows
        ]
        scores = {}
        for window, output in zip(windows, outputs, strict=True):
            start, end = (output[name] - output[name][0] for name in ("start", "end"))
            for first in range(window.start, window.end):
                for last in range(first, min(first + 4, window.end)):
                    span = Span(tokenized.words[first], tokenized.words[last] + 1)
                    edges = (example.words[span.start], example.words[span.end - 1])
                    is_text = tokenized.pieces_of(span) == (first, last)
                    is_text &= not any(map(TAG.fullmatch, edges))
                    if is_text and example.candidates.around(span):
                        score = start[first + window.offset] + end[last + window.offset]
                        scores[span] = max(score, scores.get(span, score))
        shorts = recipe.decoder.decode(tokenized, windows, outputs, recipe.head).shorts
        assert [one.spans[0] for one in shorts[:3]] == sorted(scores, key=scores.get)[::-1][:3]
        assert all(one.score == pytest.approx(scores[one.spans[0]], abs=1e-5) for one in shorts)

    check()


spans = st.sampled_from([None, (0, 5), (5, 9)])


@seeded
@given(
    st.lists(
        st.tuples(st.lists(spans, min_size=1, max_size=5), spans, st.integers(0, 3)), min_size=1
    )
)
def test_the_best_threshold_is_the_best_of_all_by_plain_counting(questions):
    def has_gold(votes):
        return sum(map(bool, votes)) >= min(2, len(votes))

    def f1(threshold):
        given = [(votes, span) for votes, span, score in questions if span and score >= threshold]
        right = sum(has_gold(votes) and span in votes for votes, span in given)
        return 2 * right / max(1, len(given) + sum(has_gold(votes) for votes, _, _ in questions))

    judged = metrics.judge(
        [list(map(label, votes)) for votes, _, _ in questions],
        [Prediction(label(span), score) for _, span, score in questions],
    )
    best = metrics.nq_eval_figures(judged)["long-best-threshold-f1"]
    assert best == pytest.approx(max(map(f1, range(4))))
    assert judged.at(2).f1_scores()["long-f1"] == pytest.approx(f1(2))
