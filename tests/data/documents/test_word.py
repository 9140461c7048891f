import io
import zipfile

import pytest

from nq.data.documents import limits
from nq.data.documents.saved_page import from_html, read_page
from nq.data.documents.word import from_word
from nq.system.errors import NqError

SCHEMAS = "http://schemas.openxmlformats.org"
NAMESPACES = {
    "w": f"{SCHEMAS}/wordprocessingml/2006/main",
    "m": f"{SCHEMAS}/officeDocument/2006/math",
    "r": f"{SCHEMAS}/officeDocument/2006/relationships",
    "mc": f"{SCHEMAS}/markup-compatibility/2006",
    "v": "urn:schemas-microsoft-com:vml",
    "o": "urn:schemas-microsoft-com:office:office",
}


def part(name, content):
    names = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return f"<w:{name} {names}>{content}</w:{name}>"


def docx(body, members=(), **parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            archive.writestr(f"word/{name}.xml", part(name, content))
        for name, content in members:
            archive.writestr(name, content)
    return file.getvalue()


def setting(name, value):
    return f'<w:{name} w:val="{value}"/>'


def run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def paragraph(content, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr>{content if '<' in content else run(content)}</w:p>"


def styled(text, style_id):
    return paragraph(text, setting("pStyle", style_id))


def style(style_id, name, content=""):
    return f'<w:style w:styleId="{style_id}">{setting("name", name)}{content}</w:style>'


def cell(text, properties=""):
    return f"<w:tc><w:tcPr>{properties}</w:tcPr>{paragraph(text)}</w:tc>"


def row(*cells, properties=""):
    return f"<w:tr><w:trPr>{properties}</w:trPr>{''.join(cells)}</w:tr>"


def test_headings_are_known_by_their_styles_in_any_language(tmp_path):
    styles = [
        style("Titel", "Title"),
        style("berschrift2", "heading 2", f"<w:pPr>{setting('outlineLvl', 1)}</w:pPr>"),
        style("Own", "Own", setting("basedOn", "berschrift2")),
        style("Verzeichnis1", "toc 1"),
        style("Circle", "Circle", setting("basedOn", "Circle")),
    ]
    clause = "The tenant shall keep the sluice clear of weed."
    body = [
        styled("Mill", "Titel"),
        styled("Lease 3", "Verzeichnis1"),
        styled("Lease", "Own"),
        styled(clause, "berschrift2"),
        styled("Signed.", "Circle"),
    ]
    (tmp_path / "lease").write_bytes(docx("".join(body), styles="".join(styles)))
    html = f"<h1>Mill</h1><h2>Lease</h2><p>{clause}<p>Signed."
    assert read_page(str(tmp_path / "lease")).words == from_html(html).words


def test_a_table_keeps_its_header_rows_and_merged_cells():
    rows = [
        row(cell("Crop"), cell("Sacks", setting("gridSpan", 2)), properties="<w:tblHeader/>"),
        '<w:bookmarkStart w:name="rye"/>',
        row(
            cell("Rye", setting("vMerge", "restart")),
            cell("4"),
            cell("5"),
            properties=setting("tblHeader", 0),
        ),
        row(cell("", "<w:vMerge/>"), cell("6"), cell("7")),
        row(cell("Gone"), properties="<w:del/>"),
        row(cell("10"), cell("12"), properties=setting("gridBefore", 1)),
    ]
    html = (
        "<table><tr><th>Crop<th colspan=2>Sacks<tr><td rowspan=2>Rye<td>4<td>5<tr><td>6<td>7"
        "<tr><td><td>10<td>12"
    )
    assert from_word(docx(f"<w:tbl>{''.join(rows)}</w:tbl>")).words == from_html(html).words


def test_items_have_the_numbers_that_word_shows():
    formats = [("decimal", "%1."), ("lowerLetter", "%1(%2)"), ("upperRoman", "%3"), ("bullet", "o")]
    levels = "".join(
        f'<w:lvl w:ilvl="{level}">{setting("start", 4 if level == 2 else 1)}'
        f"{setting('numFmt', kind)}{setting('lvlText', text)}</w:lvl>"
        for level, (kind, text) in enumerate(formats)
    )
    restart = f'<w:lvlOverride w:ilvl="0">{setting("startOverride", 1)}</w:lvlOverride>'
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        f'<w:num w:numId="1">{setting("abstractNumId", 0)}</w:num>'
        f'<w:num w:numId="2">{setting("abstractNumId", 0)}{restart}</w:num>'
    )

    def item(level, number=1):
        return paragraph(
            "x", f"<w:numPr>{setting('ilvl', level)}{setting('numId', number)}</w:numPr>"
        )

    body = [
        *map(item, (0, 1, 1, 2, 3)),
        paragraph("Rest."),
        item(0),
        item(1),
        item(0, 2),
        item(0, 2),
    ]
    document = from_word(docx("".join(body), numbering=numbering))
    assert (document.words.count("<Ol>"), document.words.count("<Ul>")) == (5, 1)
    assert str(document) == ("1. x\n1(a) x\n1(b) x\nIV x\nx\n\nRest.\n\n2. x\n2(a) x\n1. x\n2. x")


def math(name, *parts, **named):
    inner = "".join([*parts, *(math(role, text) for role, text in named.items())])
    return f"<m:{name}>{inner if '<' in inner else f'<m:r><m:t>{inner}</m:t></m:r>'}</m:{name}>"


BOX = f"<w:txbxContent>{paragraph('In the box.')}</w:txbxContent>"
RAISED = setting("vertAlign", "superscript")
CONTENT = {
    "changes": (
        f"<w:del>{run('9')}</w:del><w:ins>{run('7')}</w:ins><w:moveFrom>{run('1')}</w:moveFrom>",
        "7",
    ),
    "struck": (run("9", "<w:strike/>") + run(" 7 ") + run("8", "<w:dstrike/>"), "~~9~~ 7 ~~8~~"),
    "hidden": (run("9", "<w:vanish/>") + run("7", setting("vanish", "false")), "7"),
    "raised": (
        run("10") + run("6", RAISED) + run(" m") + run("2", setting("rStyle", "Up")),
        "10⁶ m²",
    ),
    "lowered": (run("P") + run("max", setting("vertAlign", "subscript")), "P_max"),
    "field": (f'<w:fldSimple w:instr="DATE">{run("3 May")}</w:fldSimple>', "3 May"),
    "breaks": (
        '<w:r><w:t>a</w:t><w:br w:type="page"/><w:t>b</w:t><w:cr/><w:t>c</w:t></w:r>',
        "a b c",
    ),
    "note": (
        run("1850") + f'<w:r><w:rPr>{RAISED}</w:rPr><w:footnoteReference w:id="2"/></w:r>',
        "1850\n\n1. Disputed.",
    ),
    "box": (
        f"{run('Beside.')}<w:r><mc:AlternateContent><mc:Choice><w:drawing>{BOX}</w:drawing>"
        f"</mc:Choice><mc:Fallback><w:pict><v:oval>{BOX}</v:oval></w:pict></mc:Fallback>"
        "</mc:AlternateContent></w:r>",
        "Beside.\n\nIn the box.",
    ),
    "formula": (
        math(
            "oMath", math("f", num="a+b", den=math("rad", deg="", e=math("sSup", e="x", sup="2")))
        ),
        "(a+b)/(√(x^2))",
    ),
    "mixed number": (
        math("oMath", "<m:r><m:t>2</m:t></m:r>", math("f", num="1", den="3")),
        "2 1/3",
    ),
    "sum": (
        math(
            "oMath",
            math("nary", '<m:naryPr><m:chr m:val="∑"/></m:naryPr>', sub="i", e=math("d", e="i-1")),
        ),
        "∑_i (i-1)",
    ),
    "old formula": (
        '<w:r><w:object><o:OLEObject ProgID="Equation.3"/></w:object></w:r>',
        "[formula]",
    ),
}


@pytest.mark.parametrize("name", CONTENT)
def test_a_paragraph_reads_as_word_shows_it(name):
    content, expected = CONTENT[name]
    notes = f'<w:footnote w:id="2">{paragraph("Disputed.")}</w:footnote>'
    styles = style("Up", "Up", f"<w:rPr>{RAISED}</w:rPr>")
    assert str(from_word(docx(paragraph(content), footnotes=notes, styles=styles))) == expected


def test_a_large_initial_stays_in_its_word():
    body = paragraph("R", '<w:framePr w:dropCap="drop"/>') + paragraph("ye grows.")
    assert str(from_word(docx(body))) == "Rye grows."


def test_no_picture_is_opened_and_no_style_map_is_obeyed(tmp_path):
    links = (
        f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships"><Relationship Id="a" Type=""'
        f' Target="{(tmp_path / "absent.png").as_uri()}" TargetMode="External"/></Relationships>'
    )
    members = [("word/_rels/document.xml.rels", links), ("mammoth/style-map", "p => !")]
    picture = '<w:r><w:pict><v:imagedata r:id="a"/></w:pict></w:r>'
    assert str(from_word(docx(paragraph(run("Rye.") + picture), members))) == "Rye."


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<w:p>", "damaged Word document"),
        (paragraph('<w:r><w:footnoteReference w:id="9"/></w:r>'), "damaged Word document"),
        ("<w:sdt>" * 3000 + "</w:sdt>" * 3000, "damaged Word document"),
        ('<w:altChunk r:id="a"/>', "a part in another format"),
        ("<w:p/>" * 10_000, "XML tags, which is over the limit"),
    ],
    ids=["cut off", "no note", "nested", "embedded", "large"],
)
def test_what_cannot_be_read_is_refused(body, message, monkeypatch):
    monkeypatch.setattr(limits, "WORD_TAGS", 10_000)
    with pytest.raises(NqError, match=message):
        from_word(docx(body))
