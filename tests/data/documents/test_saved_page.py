import gzip
import json
import subprocess
import sys

import pytest

from nq.data.documents.saved_page import PAGE_NAME, from_html, from_text, read_page
from nq.data.example import Span
from nq.data.readers import formats
from nq.system.errors import NqError
from tests.builders import ROOT, command

ARTICLE = """<!DOCTYPE html><html><head><title>Old Mill - a site</title><style>p {}</style></head>
<body class="toc"><nav><ul><li>Home</li></ul></nav><script>var x = "<p>no</p>"</script>
<h1>Old <i>Mill</i></h1><!-- a comment -->
<p>The <b>M</b>ill’s “wheel” (1,200&nbsp;kg) is oak.<sup class="reference">[1]</sup>
It covers 9 m<sup>2</sup>.<sup><a href="#n2">2</a></sup> Write &lt;P&gt;.<p hidden>Hidden<p>
<table><tr><th colspan=2>Facts<tr><th>Built<td>1850<br>or so</table>
<ul><li>Birds<ol><li>Owl</ol></ul><div>Loose text</div><footer>Legal</footer>"""  # noqa: RUF001


def texts(document):
    return [document.text(document.candidates.span(n)) for n in range(len(document.candidates))]


def test_html_becomes_words_and_candidates_in_nq_style():
    document = from_html(ARTICLE)
    assert " ".join(document.words) == (
        "<H1> Old Mill </H1> <P> The Mill 's `` wheel '' ( 1,200 kg ) is oak . It covers 9 m² ."
        ' Write < P > . </P> <Table> <Tr> <Th_colspan="2"> Facts </Th> </Tr> <Tr> <Th> Built </Th>'
        " <Td> 1850 or so </Td> </Tr> </Table> <Ul> <Li> Birds <Ol> <Li> 1 . Owl </Li> </Ol>"
        " </Li> </Ul> <P> Loose text </P>"
    )
    assert document.candidates.top_level.tolist() == [1, 1, 0, 0, 1, 0, 0, 0, 1]
    assert texts(document)[:2] == [
        "The Mill’s “wheel” (1,200 kg) is oak. It covers 9 m². Write <P>.",  # noqa: RUF001
        "Facts\nBuilt | 1850 or so",
    ]
    assert "([[1,200 kg]]) is" in document.text(document.candidates.span(0), [Span(12, 14)])
    assert document.example(" When was it  Built? ").question == "when was it built"


def test_a_table_for_layout_is_no_candidate_and_the_title_stands_in_for_a_heading():
    document = from_html("<title>Mill</title><table><tr><td>Menu<td><p>One.<p>Two.</table>")
    assert texts(document) == ["Menu", "One.", "Two."]
    assert document.example("q").title == ["Mill"]


def test_plain_text_is_parted_at_blank_lines_or_at_unwrapped_ones():
    assert texts(from_text("One\r\ntwo.\r\n \r\nCafe\u0301\x1b[2J\x07")) == ["One two.", "Café"]
    assert len(from_text("word " * 40 + "\nNext.").candidates) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize("frame", ["{}", "<meta charset={name}><p>{}"])
def test_a_page_reads_the_same_however_it_was_saved(encoding, frame, tmp_path):
    text = "The café by the mill was built in 1850, and its owner called it “naïve”."
    (tmp_path / "page").write_bytes(frame.format(text, name=encoding[:12]).encode(encoding))
    assert texts(read_page(str(tmp_path / "page"))) == [text]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no paragraph"),
        (b"<html><script>draw()</script></html>", "made by scripts"),
        (b"\x89PNG\r\n\x1a\n\0\0", "neither HTML nor plain text"),
        (b"<ul><li>a" * 500, "levels of nested candidates"),
    ],
    ids=["empty", "scripts", "picture", "nested"],
)
def test_what_is_no_page_is_named(content, message, tmp_path):
    (tmp_path / "page").write_bytes(content)
    with pytest.raises(NqError, match=f"page: .*{message}"):
        read_page(str(tmp_path / "page"))


def test_real_html_gives_the_paragraphs_that_nq_has(real_data):
    found = total = 0
    for line in gzip.decompress(
        (real_data / "nq/dev-10.original.jsonl.gz").read_bytes()
    ).splitlines():
        example, document = (
            formats.parse_example(line),
            from_html(json.loads(line)["document_html"]),
        )
        ours, theirs = (
            {
                "".join(filter(str.isalnum, "".join(page.words[start:end])))
                for start, end in zip(page.candidates.starts, page.candidates.ends, strict=True)
                if page.words[start] == "<P>"
            }
            for page in (document, example)
        )
        found, total = found + len(ours & theirs), total + len(theirs)
    assert found > 0.9 * total


MHTML = b"""From: <Saved by a browser>
Subject: =?utf-8?Q?Far_Mill?=
MIME-Version: 1.0
Content-Type: multipart/related;
\ttype="text/html";
\tboundary="--cut"

----cut
Content-Type: text/html
Content-Transfer-Encoding: quoted-printable

<meta charset=3D"utf-8"><p>The caf=C3=A9 is ne=
w.</p>
----cut
Content-Type: text/html

<p>An advertisement</p>
----cut--
"""
MARKDOWN = b"""<p align="center"><img src="logo.png"></p>

# Kit

It **grinds** [rye](rye.md).

| Plan | Sacks |
|---|---|
| Small | 40 |

- One
- Two
"""
KIT = "# Kit\n\nIt grinds rye.\n\nPlan | Sacks\nSmall | 40\n\nOne\nTwo"
ADDRESS = "https://example.org/" + "mill/" * 40
SAVED = {
    "latin1.html": (b"<meta charset=iso-8859-1><p>\x93\x8012\x94 \x96 ok", "“€12” \u2013 ok"),
    "bad byte.html": (b"<meta charset=utf-8><p>caf\xc3\xa9 \xff", "café \ufffd"),
    "japanese.html": ("<meta charset=shift_jis><p>東京".encode("shift_jis"), "東京"),
    "page.mhtml": (MHTML, "The café is new."),
    "mhtml from windows": (MHTML.replace(b"\n", b"\r\n"), "The café is new."),
    "kit.md": (MARKDOWN, KIT),
    "kit.md.gz": (gzip.compress(MARKDOWN), KIT),
    "README": (MARKDOWN, KIT),
    "post.md": (b"---\ntitle: 'Far Mill'\ndraft: no\n---\nOld.", "# Far Mill\n\nOld."),
    "tags.md": (b"Use <title> or <b>a</b>.\n\nList<String>", "Use <title> or a.\n\nList<String>"),
    "notes.md": (b"In 1850.[^1]\n\n[^1]: Disputed.", "In 1850.\n\nDisputed."),
    "sums.md": (b"$a*b*c$, 2*3*4, $5 or *so* $6", "a*b*c, 2*3*4, $5 or so $6"),
    "meta.txt": ("Café <meta charset=latin1>".encode(), "Café <meta charset=latin1>"),
    "story.txt": (b"<a long time ago> x<y", "<a long time ago> x<y"),
    "angle": (b"<draft> Notes\n\nOne.\n\nTwo.", "<draft> Notes\n\nOne.\n\nTwo."),
    "about tags.txt": (b"End it with </p>.\n\n# or **not**", "End it with </p>.\n\n# or **not**"),
    "page.txt": (b"<!doctype html><p>One.<p>Two.", "One.\n\nTwo."),
    "letter.txt": (b"To: the miller\n\nThanks.", "To: the miller\n\nThanks."),
    "address.txt": (
        f"Built in\n1850.\n\nSee\n{ADDRESS}".encode(),
        f"Built in 1850.\n\nSee {ADDRESS}",
    ),
    "list.txt": (b"Bring:\n- rye and\n  oats\n- salt", "Bring:\n\n- rye and oats\n\n- salt"),
    "wide.txt": (b"long " * 30 + b"\nline.\nNext.", "long " * 30 + "line.\n\nNext."),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_a_page(name, tmp_path):
    content, expected = SAVED[name]
    (tmp_path / name).write_bytes(content)
    assert str(read_page(str(tmp_path / name))) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Crop,Price\nKale,4\nLeek,7\n"),
        ("a.tsv", "Crop\tPrice\nKale\t4\nLeek\t7\n"),
        ("a.txt", "Crop\tPrice\r\nKale\t4\r\nLeek\t7\r\n"),
        ("export", "Crop;Price\nKale;4\nLeek;7\n"),
        ("a.json", '[{"Crop": "Kale", "Price": 4}, {"Crop": "Leek", "Price": 7}]'),
        ("lines", '{"Crop": "Kale", "Price": 4}\n{"Crop": "Leek", "Price": 7}\n'),
        ("b.txt", '[\n {\n  "Crop": "Kale",\n "Price": 4},\n {"Crop": "Leek", "Price": 7}\n]'),
    ],
    ids=lambda value: value[:6],
)
def test_data_is_read_as_a_table_by_its_name_or_its_content(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert str(read_page(str(tmp_path / name))) == "Crop | Price\nKale | 4\nLeek | 7"


@pytest.mark.parametrize(
    "text",
    [
        "Rye, and oats\nSalt, and flour\nWind, and rain",
        "1.\tRye\n2.\tOats\n3.\tSalt",
        '["Rye"] is how the list is written.',
    ],
)
def test_prose_is_not_taken_for_data(text, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    assert read_page(str(tmp_path / "a.txt")).is_context


def test_a_walk_takes_pages_but_not_data_or_lock_files():
    pages = ["a.mdx", "b/a.PDF", "a.docx.gz", "a.xlsx", "a.rst.txt", "~$b/a.html"]
    others = ["a.csv", "a.tsv", "a.json", "~$a.docx", "b/~$a.xlsx", "a.doc"]
    assert list(filter(PAGE_NAME.search, pages + others)) == pages
    assert PAGE_NAME.sub("", "mill.html") == "mill"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.html", lambda: gzip.compress(b"a" * (1 << 20)) * 100, "over the limit of 32 MiB"),
        ("a.html", lambda: b"<br>" * 1_000_001, "1,000,001 tags"),
        ("a.txt", lambda: b"a" * 10_000_001, "10,000,001 characters"),
        ("a.md", lambda: b"> " * 200 + b"deep", "levels of nested lists and quotations"),
    ],
    ids=["bytes", "tags", "characters", "markdown"],
)
def test_a_page_past_a_limit_is_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(NqError, match=f"{name}: .*{message}"):
        read_page(str(tmp_path / name))


def test_ask_shows_the_page_without_a_model(tmp_path, capsys):
    (tmp_path / "kit.md").write_bytes(MARKDOWN + "\n\u202eX".encode())
    command("ask", page=tmp_path / "kit.md", show_page=True)
    assert capsys.readouterr().out == KIT + "\n\n\\u202eX\n\n"
    with pytest.raises(NqError, match="give --question, or --show_page"):
        command("ask", page=tmp_path / "kit.md")


@pytest.mark.parametrize("name", ["page.html", "page.txt", "page.md"])
@pytest.mark.parametrize("text", ["José built it.", "한국어 문서입니다.", "Москва, 1850."])
@pytest.mark.parametrize("stray", [b"\x92", b"\xa0", b"\xe9"])
def test_a_stray_byte_in_undeclared_utf_8_is_refused_with_its_line(name, text, stray, tmp_path):
    (tmp_path / name).write_bytes(f"<p>{text}\r\n\r\n<p>It".encode() + stray + b"s old.")
    with pytest.raises(NqError, match=f"^{tmp_path / name}:3: the byte 0x{stray.hex().upper()} "):
        read_page(str(tmp_path / name))


@pytest.mark.long
@pytest.mark.parametrize(
    "row",
    [
        "<tr><td>{0}</td></tr>",
        "<td>{0}</td>",
        "<tr><td>{0}</tr></b>",
        "<!--{0}-->",
        "<input type=hidden id={0}>",
        "<script>{0}</script>",
    ],
)
def test_stray_text_between_rows_takes_little_memory(row, tmp_path):
    rows = (row.format(n) + f" stray text between two of the rows, {n}" for n in range(16_000))
    (tmp_path / "page.html").write_text(f"<table>{''.join(rows)}</table>")
    program = (
        "import re, sys; from nq.data.documents.saved_page import read_page;"
        "assert read_page(sys.argv[1]).words.count('stray') == 16000;"
        r"print(re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    command = [sys.executable, "-c", program, tmp_path / "page.html"]
    assert int(subprocess.check_output(command, cwd=ROOT)) < 400_000  # kB
