"""Every command, flag, gin file, gin name, path and link that the docs mention exists."""

import collections
import functools
import importlib
import inspect
import re
import sys

import pytest

from nq.config import resolve
from nq.data.records.labels import PageGold
from nq.data.windowing.windows import WindowTable
from tests.builders import ROOT, page, recipe_of

DOCS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@functools.cache
def members():
    """The fields and attributes of each class of nq, by its name."""
    resolve.read_file("base.gin")  # It imports every part.
    found = collections.defaultdict(set)
    for module in [module for name, module in sys.modules.items() if name.startswith("nq.")]:
        for name, cls in inspect.getmembers(module, inspect.isclass):
            found[name] |= {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}
    return found


@pytest.mark.parametrize("path", DOCS, ids=lambda path: path.name)
def test_what_a_page_names_exists(path, capsys):
    text = path.read_text().replace("\\\n", " ")
    for name, rest in re.findall(r"python -m nq\.([a-z_]+)([^\n`]*)", text):
        with pytest.raises(SystemExit):
            importlib.import_module(f"nq.{name}").main(["--help"])
        assert set(re.findall(r"--\w+", rest)) <= set(re.findall(r"--\w+", capsys.readouterr().out))
    for name in re.findall(r"(?:recipes|comparisons|encoders|ensembles|sweeps)/\w+\.gin", text):
        resolve.find_file(name)
    for owner, setting in re.findall(r"[`/=]([A-Z][a-z]\w+)\.(?!html)([a-z_]+)[`= ]", text):
        assert setting in members()[owner], f"{owner}.{setting}"
    for name in re.findall(r"`((?:nq|tools|tests|gin|notebooks)/[\w/]+\.\w+)`", text):
        assert (ROOT / name).exists()


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


@pytest.mark.parametrize("path", DOCS, ids=lambda path: path.name)
def test_its_links_lead_somewhere_and_the_readme_lists_it(path):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([^)]+))?\)", prose(path)):
        target = path.parent / name if name else path
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"
    assert path == DOCS[0] or f"](docs/{path.name})" in DOCS[0].read_text()


def test_the_guided_reading_shows_what_the_code_does(tiny):
    text = (ROOT / "docs/architecture.md").read_text()
    words = re.search(r"^<H1>.*", text, re.M)[0]
    example = page(words, "what is far mill made of", long=1, shorts=[(21, 23)])
    recipe = recipe_of(tiny, params=["MAX_LENGTH=24", "STRIDE=12"])
    windowing = recipe.windowing(recipe.vocabulary())
    tokenized = windowing.page(example, training=True)
    empty, second = windowing.windows(tokenized, training=True)

    pieces = windowing.vocabulary.pieces
    shown = [" ".join(pieces[piece] for piece in one.input_ids()) for one in (empty, second)]
    assert "\n".join(shown) in text
    assert all("`{}:{}`".format(*example.candidates.span(index)) in text for index in (0, 1))
    table = WindowTable(tokenized, [empty, second])
    assert f"is at place {table.cls_places[1]}." in text and len(table.pairs.windows) == 3
    gold = PageGold.of(tokenized)
    targets = recipe.head.targets(gold.in_window(second)).features
    assert gold.in_window(empty) is None and second.word_span(17, 18) == (21, 23)
    assert all(f"`{name}={targets[name]}`" in text for name in targets.keys() - {"answer_type"})
