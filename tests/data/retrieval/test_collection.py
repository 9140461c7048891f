"""Which files a collection has, its index on disk, and what a question retrieves."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nq.answers.evidence import Answer
from nq.answers.outputs import on_its_page
from nq.data.documents import saved_page
from nq.data.documents.saved_page import from_html
from nq.data.example import Span
from nq.data.retrieval.collection import CANDIDATES, Collection
from nq.data.retrieval.index import folder_for
from nq.data.words import TAG
from nq.system.errors import NqError
from tests.builders import ROOT

MILL = ROOT / "docs/examples/mill.html"


def opened(*given, **options):
    sources = [str(source) if isinstance(source, Path) else source for source in given]
    return Collection(sources, **options).refresh()


def best(collection, question):
    hit = collection.excerpt(question).hits[0]
    return hit.page.name, hit.text


def write(folder, pages):
    for name, text in pages.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def folder(tmp_path):
    names = ("a.html", "deep/b.MD", ".git/c.txt", "a_files/frame.html", "photo.png")
    root = write(tmp_path / "pages", dict.fromkeys(names, "Some text.") | {"empty.txt": ""})
    (root / "deep/d.txt.gz").write_bytes(gzip.compress(b"More words."))
    return root


@pytest.fixture
def reads(monkeypatch):
    names, read = [], saved_page.read_document
    monkeypatch.setattr(
        saved_page, "read_document", lambda path: names.append(Path(path).name) or read(path)
    )
    return names


def test_which_files_are_pages(folder, capsys):
    def found(*patterns):
        pages = opened(*(f"{folder}/{pattern}" for pattern in patterns)).pages()
        return [page.source.removeprefix(f"{folder}/") for page in pages]

    for _ in range(2):  # The notices come from the index too.
        assert found("", "deep/../a.html") == ["a.html", "deep/b.MD", "deep/d.txt.gz"]
        err = capsys.readouterr().err
        assert "1 file(s) are not named as" in err and "empty.txt: holds no paragraph" in err
    assert (found("*"), found("**/*.gz"), found("*.png")) == (
        ["a.html"],
        ["deep/d.txt.gz"],
        ["photo.png"],
    )
    for pattern, cause in {"*.pdf": "matches no file", "b": "no such", "empty.txt": "no"}.items():
        with pytest.raises(NqError, match=cause):
            found(pattern)


def test_only_changed_files_are_read_again(folder, reads):
    first = opened(folder)
    before = first.fingerprint
    assert len(reads) == 4 and opened(folder).fingerprint == before and len(reads) == 4
    times = (folder / "a.html").stat()
    (folder / "a.html").write_text("Owls hunt.")  # of the same size and time
    os.utime(folder / "a.html", ns=(times.st_atime_ns, times.st_mtime_ns))
    (folder / "deep/b.MD").unlink()
    (folder / "new.txt").write_text("Foxes dig.")
    second = opened(folder)
    assert reads[4:] == ["a.html", "new.txt"] and second.fingerprint != before
    assert best(first, "some text") == ("a.html", "Some text.")  # It keeps what it saw,
    for collection in (second, first.refresh()):  # and then takes the other's work.
        assert best(collection, "owl") == ("a.html", "Owls hunt.")
        assert not collection.excerpt("some").hits and len(reads) == 6
    assert (
        opened(shutil.copytree(folder, folder.with_name("moved"))).fingerprint == second.fingerprint
    )


def test_a_bad_page_is_named_and_the_work_before_it_is_kept(folder, reads, capsys):
    (folder / "deep/d.txt.gz").write_bytes(gzip.compress(b"More text.")[:-9])
    for _ in range(2):
        with pytest.raises(NqError, match=r"d\.txt\.gz.*--skip_bad_records"):
            opened(folder)
        assert opened(folder, skips_bad_pages=True).page_count == 2
        assert "skipped" in capsys.readouterr().err
    assert reads.count("a.html") == 1


def test_the_index_is_private_and_outside_the_folder(folder, tmp_path, monkeypatch):
    monkeypatch.delenv("NQ_INDEX_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before = sorted(folder.rglob("*"))
    opened(folder / "a.html", folder / "deep/b.MD")
    assert not (tmp_path / "cache").exists()
    opened(folder)
    (index,) = (tmp_path / "cache/nq/indexes").iterdir()
    assert index.stat().st_mode & 0o777 == 0o700 and sorted(folder.rglob("*")) == before
    os.utime(index, (0, 0))
    opened(folder / "deep")
    assert not index.exists()  # It was long unused.
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("NQ_INDEX_DIR", "off")
    assert opened(folder).page_count == 3 and not (tmp_path / "cache").exists()


def test_a_cache_that_cannot_be_written_costs_only_time(folder, monkeypatch, capsys):
    monkeypatch.setenv("NQ_INDEX_DIR", str(folder / "a.html"))
    assert best(opened(folder), "words") == ("deep/d.txt.gz", "More words.")
    assert "no index can be kept" in capsys.readouterr().err


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damage_to_any_file_of_the_index_is_mended(damage, folder):
    opened(folder)
    index = Path(folder_for([str(folder)]))

    def files():
        found = (path for path in index.iterdir() if path.stat().st_size)
        return sorted(found, key=lambda path: (path.suffix, path.name))

    for number in range(len(files())):
        content = bytearray((path := files()[number]).read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content if damage == "flip" else content[:5])
        if damage == "remove":
            path.unlink()
        assert best(opened(folder), "words") == ("deep/d.txt.gz", "More words.")


@pytest.mark.long
def test_processes_share_an_index(tmp_path):
    folder = write(tmp_path, {f"{n}.md": f"Mill number{n} turns." for n in range(300)})
    program = (
        "import sys; from nq.data.retrieval.collection import Collection\n"
        "found = Collection(sys.argv[1:]).refresh()\n"
        "print(found.page_count, [hit.page.name for hit in found.excerpt('number7').hits])"
    )
    command = [sys.executable, "-c", program, str(folder)]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate()[0] for process in started] == ["300 ['7.md']\n"] * 3


def test_an_index_with_a_history_retrieves_as_a_new_one(tmp_path, monkeypatch):
    pages = {
        f"{n}.md": f"The mill {'turns ' * (n % 7)} by the {'river ' * (n % 5)}" for n in range(99)
    }
    opened(write(tmp_path, pages | {"gone.md": "The river.\n\n" * 500}))
    (tmp_path / "gone.md").unlink()
    old = opened(write(tmp_path, {"3.md": "Owls.\n\nFoxes."})).excerpt("river mill turns")
    monkeypatch.setenv("NQ_INDEX_DIR", "off")
    new = opened(tmp_path).excerpt("river mill turns")
    assert (old.document.words, old.scores) == (new.document.words, new.scores)
    assert len(new.scores) == CANDIDATES


LIMIT = "A database can hold {} tables."


@pytest.mark.parametrize(
    "pages",
    [
        {"a.md": f"# SQL Server\n\n{LIMIT}", "b.md": f"# PostgreSQL\n\n{LIMIT}"},
        {"a/x.md": LIMIT, "b_postgresql/x.md": LIMIT},
        {"a.md": f"SQL Server is one.\n\n{LIMIT}", "b.md": f"PostgreSQL is one.\n\n{LIMIT}"},
        {"a.md": f"## SQL Server\n### Size\n{LIMIT}", "b.md": f"## PostgreSQL\n### Size\n{LIMIT}"},
    ],
    ids=["title", "path", "the rest of the page", "an upper heading"],
)
def test_the_page_counts_as_well_as_the_passage(pages, tmp_path):
    found = opened(write(tmp_path, pages))
    name, text = best(found, "How many tables can a PostgreSQL database hold?")
    assert name.startswith("b") and text == LIMIT


def plain(excerpt):
    return " ".join(word for word in excerpt.document.words if not TAG.fullmatch(word))


def test_an_excerpt_keeps_headings_and_leads_back_to_its_page(tmp_path):
    write(tmp_path, {"on_trees.txt": "Larch is a tree.\n\nSo is the elm."})
    excerpt = opened(tmp_path / "on_trees.txt", MILL).excerpt("larch")
    assert plain(excerpt) == (
        "on trees Larch is a tree . Far Mill Repairs Year Part Material Cost"
        " 1990 Sails Larch £ 31,000"
    )
    example = excerpt.example("larch", 0)
    assert [example.tag(number) for number in range(3)] == ["<P>", "<Table>", "<Tr>"]
    short = Span(place := example.words.index("Sails") + 3, place + 1)
    answer = Answer(long=example.candidates.span(1), long_score=1, shorts=(short,), short_score=1)
    page, moved = on_its_page(excerpt, answer)
    assert (page.source, page.document.text(moved.shorts[0])) == (str(MILL), "Larch")
    assert len(page.document.text(moved.long).splitlines()) == 9


def test_what_a_passage_cannot_be_read_without_comes_with_it():
    filler = "<dt>Cap<dd>" + "roof " * 100
    html = (
        f"<h1>Words</h1><dl>{filler}<dt>Sweep<dd>A sail</dl><p>Bring these:<ul><li>Tea<li>Map</ul>"
    )
    found = opened(from_html(html))
    assert plain(found.excerpt("sweep")) == "Words Sweep A sail"
    assert (
        plain(found.excerpt("bring"))
        == plain(found.excerpt("map"))
        == "Words Bring these : Tea Map"
    )


def test_a_file_whose_name_is_not_utf8(tmp_path):
    write(tmp_path, {os.fsdecode(b"caf\xe9.md"): "Tea is sold.", "b.md": "Other."})
    for _ in range(2):
        assert Path(opened(tmp_path).excerpt("tea").hits[0].page.source).exists()


TEXT = '"Far" is a mill, 21 m\u00b2 wide.'
DPR = 'id\ttext\ttitle\n1\tOwls hunt.\tOwl\n7\t"""Far"" is a mill, 21 m\u00b2 wide."\tFar Mill\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.tsv", DPR),
        ("p.tsv", "\ufeff" + DPR.replace("\n", "\r\n")),
        ("p.tsv", f"id\ttext\ttitle\turl\n7\t{TEXT}\tFar Mill\t/mill\t\n"),
        ("p.tsv.gz", DPR),
        ("p.jsonl", json.dumps({"_id": "7", "title": "Far Mill", "text": TEXT, "metadata": {}})),
        ("p.jsonl", json.dumps({"id": 7, "contents": f'"Far Mill"\n{TEXT}'})),
    ],
    ids=["DPR", "from Windows", "unquoted", "compressed", "BEIR", "Pyserini"],
)
def test_a_file_of_passages(name, content, tmp_path):
    (tmp_path / name).write_bytes((gzip.compress if "gz" in name else bytes)(content.encode()))
    page = opened(tmp_path / name).excerpt("how wide").hits[0].page
    assert (page.source, str(page.document)) == ("7", f"# Far Mill\n\n{TEXT}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.tsv", DPR + "8\tno title\n", r"p\.tsv:4: has 2 cells"),
        ("p.jsonl", '{"_id": "1", "text": "A."}\n{"_id": "2", "te', r"p\.jsonl:2: "),
        ("p.jsonl", '{"_id": "1", "text": "A."}\n{"_id": "2"}', r":2: a passage has no `text`"),
    ],
)
def test_a_bad_passage_is_named_or_skipped(name, content, message, tmp_path):
    write(tmp_path, {name: content})
    with pytest.raises(NqError, match=message):
        opened(tmp_path / name)
    assert opened(tmp_path / name, skips_bad_pages=True).page_count in (1, 2)


def test_folders_of_one_name_are_told_apart(tmp_path):
    write(tmp_path, {"x/docs/a.md": "Tea.", "y/docs/a.md": "Tea."})
    found = opened(tmp_path / "x/docs", tmp_path / "y/*/*.md")
    assert [page.name for page in found.pages()] == ["x/docs/a.md", "y/docs/a.md"]
    with pytest.raises(NqError, match=r"may be x/docs/a\.md or y/docs/a\.md"):
        found.name_of("docs/a.md")


def test_a_first_line_that_is_no_title_stays_text(tmp_path):
    write(tmp_path, {"p.jsonl": json.dumps({"id": 1, "contents": "Built in 1850.\nIt is red."})})
    assert best(opened(tmp_path / "p.jsonl"), "red") == ("1", "Built in 1850. It is red.")
