"""The graph gives headings, and chooses the nearest candidates, as Python does."""

import numpy as np
import pytest
import tensorflow as tf

from nq.data.documents.saved_page import from_html, read_page
from nq.data.readers.reading import Source, read_examples
from nq.data.windowing.markup import HeadedText
from nq.data.windowing.windowing import PageText
from nq.exporting.graph_pieces import GraphPage, headed_tokens, where
from nq.exporting.graph_windows import nearest
from tests.builders import ROOT, page

WORDS = ["Sails", "sail", "repaired", "the", "Café", "1,850", "mill's", "oak", "turning", ""]
WORDS += ["AB101", "AB102", "0007", "0008"]


@pytest.fixture(scope="module", params=[2, 4])
def twin(request):
    markup = HeadedText(header_rows=request.param)
    specs = [([], tf.string), ([None], tf.string), ([None], tf.int32), ([None], tf.int32)]

    @tf.function(input_signature=[tf.TensorSpec(*spec) for spec in specs], autograph=False)
    def run(question, *tensors):
        tokens = headed_tokens(GraphPage(*tensors), markup)
        return tokens, nearest(question, GraphPage(*tensors), tokens, where(tokens.shown), 3)

    return run, markup


def assert_agrees(twin, example):
    (run, markup), candidates = twin, example.candidates
    edges = (one.astype(np.int32) for one in (candidates.starts, candidates.ends))
    tokens, chosen = run(example.question, tf.constant(list(example.words), tf.string), *edges)
    marked = markup.mark(example, training=False)
    assert [text.decode() for text in tokens.texts.numpy()] == marked.tokens
    for name in ("words", "is_added", "shown", "leads"):
        np.testing.assert_array_equal(getattr(tokens, name), getattr(marked, name), name)
    text, offered = PageText(marked, candidates, None, None, None), np.flatnonzero(marked.shown)
    assert chosen.numpy().tolist() == text.nearest(example.question, offered, 3).tolist()


def random_html(rng, depth=0):
    def text():
        return " ".join(rng.choice(WORDS, rng.choice([1, 1, 1, 2, 15])))

    def cell(tags):
        span = rng.choice(["", "", "", "", " colspan=2", " rowspan=2"])
        content = random_html(rng, depth + 1) if rng.random() < 0.06 else text()
        return f"<{rng.choice(tags)}{span}>{content}"

    def table():
        kinds, width = [["th"], ["td"], ["td"], ["th", "td"]], rng.integers(1, 4)
        rows = (
            (kinds[rng.integers(4)], rng.choice([width, width, 1])) for _ in range(rng.integers(6))
        )
        body = "".join("<tr>" + "".join(cell(tags) for _ in range(count)) for tags, count in rows)
        return f"<table><caption>{text() * rng.integers(2)}</caption>{body}</table>"

    def listed(name, tags):
        return f"<{name}>{''.join(f'<{rng.choice(tags)}>{text()}' for _ in range(3))}</{name}>"

    parts = [table, table, lambda: listed("ul", ["li"]), lambda: listed("dl", ["dt", "dd"])]
    parts += [lambda tag=tag: f"<{tag}>{text()}</{tag}>" for tag in ("h1", "h3", "p")[depth:]]
    return "".join(parts[rng.integers(len(parts))]() for _ in range(1 if depth else 6))


@pytest.mark.long
def test_on_generated_pages(twin):
    rng = np.random.default_rng(0)
    assert_agrees(twin, read_page(str(ROOT / "docs/examples/mill.html")).example("cap of oak"))
    for text in ("", "<P> </P>", "<Table> </Table>", "<Tr> <Td> a </Td> </Tr>"):
        assert_agrees(twin, page(text, question=""))
    tall = "<tr><th>a<th>b<th>c<tr><th>a<th><th>d<tr><th>e<th>b<th><tr><th>e<th>f<th>" * 2
    assert_agrees(twin, from_html(f"<table>{tall}<tr><td>1<td>2<td>3").example("what"))
    for _ in range(150):
        assert_agrees(twin, from_html(random_html(rng)).example(" ".join(rng.choice(WORDS, 3))))


def test_on_real_pages(twin, real_data):
    for name in ("nq/dev-10.jsonl", "documents/train.csv"):
        for example in read_examples(Source.of(str(real_data / name), max_examples=15)):
            assert_agrees(twin, example)
