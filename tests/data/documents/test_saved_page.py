import gzip
import json

import pytest

from nq.data.documents.saved_page import from_html, from_text, read_page
from nq.data.example import Span
from nq.data.readers import formats
from nq.system.errors import NqError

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
        " <Td> 1850 or so </Td> </Tr> </Table> <Ul> <Li> Birds <Ol> <Li> Owl </Li> </Ol> </Li>"
        " </Ul> <P> Loose text </P>"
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
        (b"%PDF-1.7", "neither HTML nor plain text"),
        (b"<ul><li>a" * 500, "levels of nested candidates"),
    ],
    ids=["empty", "scripts", "pdf", "nested"],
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
