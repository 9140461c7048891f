"""PDFs that ReportLab writes, and the text, tables and pages that are read from them."""

import io
import zlib

import pytest
from PIL import Image
from reportlab.lib import pdfencrypt
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import (
    BaseDocTemplate,
    Frame,
    PageBreak,
    PageTemplate,
    Paragraph,
    Spacer,
    Table,
)

from nq.data.documents import limits, pdf_pages
from nq.data.documents.pdf import from_pdf
from nq.system import console
from nq.system.errors import NqError

BODY = ParagraphStyle("body", fontName="Helvetica", fontSize=10, leading=12, spaceAfter=8)
GRID = [("GRID", (0, 0), (-1, -1), 0.5, "black")]
REPAIRS = [["Year", "Part", "Cost"], ["1979", "Tower", "14,000"], ["1981", "Brake wheel", "6,500"]]
REPAIRS_TEXT = "Year | Part | Cost\n1979 | Tower | 14,000\n1981 | Brake wheel | 6,500"
LONG = "The mill stands on the north bank of the river, and it still grinds wheat and rye for the"


def paragraph(text, **style):
    return Paragraph(text, ParagraphStyle("own", BODY, **style))


def prose(name, sentences):
    return " ".join(f"The {name} miller ground sack{n} of the wheat." for n in range(sentences))


def typeset(*flowables, columns=1, margins=lambda canvas, template: None):
    file, width = io.BytesIO(), 480 / columns
    frames = [Frame(60 + width * column, 70, width, 700) for column in range(columns)]
    template = PageTemplate(frames=frames, onPage=margins)
    BaseDocTemplate(file, pageTemplates=[template]).build(list(flowables))
    return file.getvalue()


def drawn(*pages, **options):
    """A page is a function that draws, or lines of (x, y, text) with perhaps a size."""
    canvas = Canvas(None, **options)
    for page in pages:
        if callable(page):
            page(canvas)
        else:
            write(canvas, page)
        canvas.showPage()
    return canvas.getpdfdata()


def write(canvas, lines):
    for x, y, text, *size in lines:
        canvas.setFont("Helvetica", *size or [10])
        canvas.drawString(x, y, text)


def scan(canvas):
    canvas.drawImage(ImageReader(Image.new("L", (8, 8))), 0, 0, 595, 842)


def by_hand(stream, font=b"/Subtype/Type1/BaseFont/Helvetica", filters=b"/FlateDecode"):
    """One page, whose stream is packed already."""
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents 4 0 R"
        b"/Resources<</Font<</F<</Type/Font%s>>>>>>>>" % font,
        b"<</Length %d/Filter%s>>\nstream\n%s\nendstream" % (len(stream), filters, stream),
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % pair for pair in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF\n"


def blocks(content):
    return str(from_pdf(content)).split("\n\n")


def page_of(document, word):
    return document.page_number(document.words.index(word))


def test_headings_paragraphs_and_lists():
    content = typeset(
        paragraph("Far Mill", fontSize=20, leading=24),
        paragraph(prose("first", 6)),
        paragraph("<b>Visiting</b>"),
        Paragraph(prose("second", 4), ParagraphStyle("item", BODY, leftIndent=20), "\u2022"),
        Paragraph("Children pay less.", ParagraphStyle("item", BODY, leftIndent=20), "\u2022"),
        paragraph("Dogs are welcome."),
    )
    document = from_pdf(content)
    assert str(document).split("\n\n") == [
        "# Far Mill",
        prose("first", 6),
        "# Visiting",
        prose("second", 4) + "\nChildren pay less.",
        "Dogs are welcome.",
    ]
    tags = [word for word in document.words if word[0] == "<" and word[1] != "/"]
    assert tags == ["<H1>", "<P>", "<H2>", "<Ul>", "<Li>", "<Li>", "<P>"]


def test_numbered_items_keep_their_numbers_and_are_no_table():
    lines = [(60, 700, "1."), (85, 700, "Open the sluice"), (60, 688, "2."), (85, 688, "Wait")]
    document = from_pdf(drawn(lines))
    assert str(document) == "1. Open the sluice\n2. Wait"
    assert document.words[:2] == ["<Ul>", "<Li>"]


def test_an_indent_alone_starts_a_paragraph():
    texts = [prose(name, count) for name, count in (("first", 5), ("second", 7), ("third", 4))]
    parts = (paragraph(text, spaceAfter=0, firstLineIndent=15, alignment=4) for text in texts)
    assert blocks(typeset(*parts)) == texts


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_paragraphs_are_whole_across_columns_and_pages_without_the_margins(columns):
    def margins(canvas, template):
        write(canvas, [(60, 800, "Annual report"), (280, 40, f"Far Mill, page {template.page}")])

    texts = [prose(f"number{n}", 45) for n in range(8)]
    document = from_pdf(typeset(*map(paragraph, texts), columns=columns, margins=margins))
    assert str(document).split("\n\n") == texts
    assert len(document.page_starts) > 2


def test_columns_that_are_drawn_a_line_of_each_at_a_time():
    left = ["The mill stands on the north bank", *["of the river, where it grinds the"] * 3]
    right = [*["wheat that the farmers bring to it"] * 3, "in the weeks after the harvest."]
    rows = enumerate(zip(left, right, strict=True))
    lines = [
        (x, 600 - 12 * n, text) for n, row in rows for x, text in zip((60, 240), row, strict=True)
    ]
    assert blocks(drawn(lines)) == [" ".join(left + right)]


def test_each_word_knows_its_page_past_a_footnote_a_cut_word_and_an_empty_page():
    first = [(60, 212, LONG), (60, 200, LONG + " bak-"), (60, 180, "A footnote.", 7)]
    second = [(60, 700, "eries of the town. Three"), (60, 688, "bakeries buy it.")]
    document = from_pdf(drawn(first, second, [], [(60, 700, "Appendix follows.")], []))
    assert str(document).split("\n\n") == [
        "A footnote.",
        f"{LONG} {LONG} bakeries of the town. Three bakeries buy it.",
        "Appendix follows.",
    ]
    words = ("footnote", "mill", "bakeries", "town", "Appendix")
    assert [page_of(document, word) for word in words] == [1, 1, 1, 2, 4]
    assert len(document.page_starts) == 5


def test_lines_that_only_look_like_running_heads_are_kept():
    texts = [f"The mill ground {n} sacks." for n in range(1, 4)]
    assert blocks(drawn(*([(60, 780, text)] for text in texts))) == texts
    # Other pages start their text at the height of these.
    noted = [(60, 780, "Take care."), (60, 740, "The sails turn.")]
    plain = [(60, 780, "The cap is of oak, and"), (60, 768, "the tower of brick.")]
    assert blocks(drawn(noted, plain, noted)).count("Take care.") == 2


@pytest.mark.parametrize("angle", [90, 180, 270])
@pytest.mark.parametrize("turns_text", [False, True])
def test_a_rotated_page(angle, turns_text):
    def page(canvas):
        canvas.translate(300, 300)
        canvas.rotate(angle if turns_text else 0)
        canvas.setPageRotation(angle)
        write(canvas, [(0, 100, "The mill was built"), (0, 88, "in 1850.")])
        table = Table(REPAIRS, style=GRID)
        table.wrapOn(canvas, 200, 200)
        table.drawOn(canvas, 0, 0)

    assert blocks(drawn(page)) == ["The mill was built in 1850.", REPAIRS_TEXT]


def test_a_watermark_and_text_off_the_page_are_left_out():
    def page(canvas):
        write(canvas, [(60, 400, "The mill is open."), (700, 400, "Hidden")])
        canvas.rotate(45)
        write(canvas, [(300, 100, "DRAFT", 60)])

    assert blocks(drawn(page)) == ["The mill is open."]


def test_raised_marks_do_not_run_into_numbers():
    text = "Built in 1850<super>1</super> for 10<super>6</super> sacks, the 3<super>rd</super>"
    text += " mill has H<sub>2</sub>O and 2<super>n</super> sails."
    content = typeset(paragraph(text), paragraph("<super>1</super>Or later.", fontSize=8))
    assert blocks(content) == [
        "Built in 1850 ¹ for 10⁶ sacks, the 3rd mill has H2O and 2^n sails.",
        "¹ Or later.",
    ]


def test_ligatures_and_loose_accents():
    stream = rb"BT/F 10 Tf 60 400 Td[(The \256ne \257our of M\310)333(uller.)]TJ ET"
    font = b"/Subtype/Type1/BaseFont/Helvetica/Encoding/StandardEncoding"
    assert blocks(by_hand(zlib.compress(stream), font)) == ["The fine flour of Müller."]


@pytest.mark.parametrize(
    "style",
    [
        GRID,
        [],
        [("LINEBELOW", (0, 0), (-1, -1), 0.5, "black")],
        [("ROWBACKGROUNDS", (0, 0), (-1, -1), ["lightgrey", "white"])],
        [("BOX", (0, 0), (-1, -1), 0.5, "black"), ("ALIGN", (2, 1), (2, -1), "RIGHT")],
        [("LINEAFTER", (0, 0), (-1, -1), 0.5, "black"), ("LINEBELOW", (0, 0), (-1, 0), 1, "black")],
        [*GRID, ("LEFTPADDING", (0, 0), (-1, -1), 1), ("RIGHTPADDING", (0, 0), (-1, -1), 1)],
    ],
    ids=["grid", "unruled", "rows", "shaded", "framed", "columns", "tight"],
)
def test_a_table(style):
    before, after = prose("first", 3), prose("second", 3)
    table = Table(REPAIRS, style=style, spaceAfter=8)
    assert blocks(typeset(paragraph(before), table, paragraph(after))) == [
        before,
        REPAIRS_TEXT,
        after,
    ]


@pytest.mark.parametrize("style", [GRID, []])
@pytest.mark.parametrize("align", ["TOP", "MIDDLE", "BOTTOM"])
def test_cells_of_several_lines(style, align):
    label, note = "Repairs to the cap and to all of the sails", "Paid by the trust in two parts"
    rows = [*REPAIRS, [paragraph(label), "Cap", "900"], ["1990", paragraph(note), "50"]]
    table = Table(rows, 80, style=[*style, ("VALIGN", (0, 0), (-1, -1), align)])
    assert blocks(typeset(table)) == [f"{REPAIRS_TEXT}\n{label} | Cap | 900\n1990 | {note} | 50"]


def test_cells_that_span_columns_and_rows():
    rows = [["Part", "Cost", ""], ["", "2017", "2018"], ["Cap", "10", "20"], ["", "30", "40"]]
    spans = [("SPAN", (1, 0), (2, 0)), ("SPAN", (0, 0), (0, 1)), ("SPAN", (0, 2), (0, 3))]
    document = from_pdf(typeset(Table(rows, style=GRID + spans)))
    assert str(document) == "Part | Cost\nPart | 2017 | 2018\nCap | 10 | 20\nCap | 30 | 40"
    assert document.words[document.words.index("Cost") - 1].endswith('_colspan="2">')


def test_a_statement_with_a_heading_over_its_years_and_a_group_row():
    rows = [["", "Year ended", ""], ["", "2018", "2017"], ["Costs:", "", ""]]
    rows += [["Fuel and oil", "9,307", "6,913"], ["Rent", "(348)", "621"]]
    style = [("SPAN", (1, 0), (2, 0)), ("ALIGN", (1, 0), (-1, -1), "RIGHT")]
    style += [("ALIGN", (1, 0), (1, 0), "CENTER"), ("LINEBELOW", (1, 0), (2, 0), 0.5, "black")]
    document = from_pdf(typeset(Table(rows, 90, style=style)))
    assert str(document).splitlines() == [
        "| Year ended",
        "| 2018 | 2017",
        "Costs:",
        "Fuel and oil | 9,307 | 6,913",
        "Rent | (348) | 621",
    ]
    assert document.words[document.words.index("Year") - 1].endswith('_colspan="2">')


def test_a_table_that_is_drawn_a_column_at_a_time_with_leaders():
    lines = [
        (60 + 150 * column, 600 - 14 * number, row[column] + ("" if column else " ." * 20))
        for column in range(3)
        for number, row in enumerate([*REPAIRS, ["1984", "Cap", "22,000"]])
    ]
    assert blocks(drawn(lines)) == [REPAIRS_TEXT + "\n1984 | Cap | 22,000"]


@pytest.mark.parametrize("style", [GRID, []])
@pytest.mark.parametrize("repeats", [0, 1])
@pytest.mark.parametrize("count", [38, 100])  # The last page has one row, or many.
def test_a_table_goes_on_over_pages_with_one_header(style, repeats, count):
    rows = [["Part", "Year", "Cost"], *([f"Sail{n}", str(1900 + n), "50"] for n in range(count))]
    document = from_pdf(typeset(Table(rows, style=style, repeatRows=repeats)))
    assert str(document) == "\n".join(map(" | ".join, rows))
    last = f"Sail{count - 1}"
    assert (page_of(document, "Sail0"), page_of(document, last)) == (1, len(document.page_starts))


def test_two_tables_stay_two():
    other = Table([["Adults", "5"], ["Children", "2"]], style=GRID)
    tables = [Table(REPAIRS, style=GRID), Spacer(0, 20), Table(REPAIRS, style=GRID)]
    expected = [REPAIRS_TEXT, REPAIRS_TEXT, "Adults | 5\nChildren | 2"]
    assert blocks(typeset(*tables, PageBreak(), other)) == expected


def test_a_frame_around_a_paragraph_is_no_table():
    document = from_pdf(typeset(Table([[paragraph(prose("first", 6))]], style=GRID)))
    assert (document.words[0], str(document)) == ("<P>", prose("first", 6))


def test_a_scan_is_refused_and_a_scanned_page_is_told():
    with pytest.raises(NqError, match=r"no text, such as a scan; ocrmypdf"):
        from_pdf(drawn(scan, scan))
    with console.holding_notices() as notices:
        assert blocks(drawn([(60, 400, "A cover.")], scan, [], scan)) == ["A cover."]
    assert len(notices) == 1
    assert "page 2 (and 1 more) holds a scan" in notices[0]


def test_a_form_is_told():
    def page(canvas):
        write(canvas, [(60, 400, "Owner:")])
        canvas.acroForm.textfield(value="The trust", x=120, y=400)

    with console.holding_notices() as notices:
        from_pdf(drawn(page))
    assert "page 1 holds a form's fields" in notices[0]


def test_a_font_that_names_no_letters_is_refused():
    font = b"/Subtype/Type0/BaseFont/Own/Encoding/Identity-H/DescendantFonts[<</Type/Font"
    font += b"/Subtype/CIDFontType2/BaseFont/Own>>]"
    stream = b"BT/F 10 Tf 60 400 Td<002400250026002700280029>Tj ET"
    with pytest.raises(NqError, match="fonts do not say which letters"):
        from_pdf(by_hand(zlib.compress(stream), font))


def test_only_a_password_for_opening_is_refused():
    page = [(60, 400, "The mill is open.")]
    with pytest.raises(NqError, match="needs a password"):
        from_pdf(drawn(page, encrypt="secret"))
    owned = pdfencrypt.StandardEncryption("", ownerPassword="secret", canCopy=0)
    assert blocks(drawn(page, encrypt=owned)) == ["The mill is open."]


@pytest.mark.parametrize("damage", ["header", "cut", "stream"])
def test_a_damaged_file_is_refused_quietly(damage, capfd):
    packed = zlib.compress(b"BT/F 10 Tf 60 400 Td(%s)Tj ET" % LONG.encode())
    content = {
        "header": b"%PDF-1.7\nnothing",
        "cut": typeset(paragraph(prose("first", 400)))[:-600],
        "stream": by_hand(packed[:40] + b"\xff\xff" + packed[42:]),
    }[damage]
    with pytest.raises(NqError, match="cut off or damaged"):
        from_pdf(content)
    assert capfd.readouterr() == ("", "")


def test_the_limits_hold_after_unpacking(monkeypatch):
    with pytest.raises(NqError, match="unpacks to over the limit of 32 MiB"):
        from_pdf(by_hand(zlib.compress(b" " * (limits.DOCUMENT_BYTES + 1))))
    monkeypatch.setattr(limits, "CHARACTERS", 1000)
    with pytest.raises(NqError, match="over 1,000 characters"):
        from_pdf(typeset(paragraph(prose("first", 40))))


@pytest.mark.long
def test_a_stream_that_is_packed_twice_runs_out_of_its_own_memory_only(capfd):
    packer, spaces = zlib.compressobj(1), b" " * (1 << 20)
    packed = b"".join(packer.compress(spaces) for _ in range(pdf_pages.MEMORY_BYTES >> 20))
    content = by_hand(zlib.compress(packed + packer.flush()), filters=b"[/FlateDecode/FlateDecode]")
    with pytest.raises(NqError, match="takes over 512 MiB"):
        from_pdf(content)
    assert capfd.readouterr() == ("", "")


def test_a_column_without_rules_in_a_grid_does_not_span_its_rows():
    style = [("GRID", (0, 0), (0, -1), 0.5, "black"), ("GRID", (2, 0), (2, -1), 0.5, "black")]
    style += [("BOX", (0, 0), (-1, -1), 0.5, "black")]
    assert blocks(typeset(Table(REPAIRS, style=style))) == [REPAIRS_TEXT]


def test_rows_of_figures_with_single_spaces_stay_apart():
    rows = ["Wheat 1.25 0.68", "Rye -1.49 1.32", "Oats 0.84 -2.73"]
    assert blocks(drawn([(60, 500 - 12 * n, row) for n, row in enumerate(rows)])) == rows
