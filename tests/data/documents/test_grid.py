"""Tables as people lay them out, and the headings that each cell then stands under."""

import random

import pytest

from nq.data.documents import released
from nq.data.documents.document import DocumentBuilder
from nq.data.documents.passages import passage
from nq.data.documents.saved_page import from_html, from_markdown
from nq.data.example import Span


def table(*rows):
    """Cells are parted by bars. "x*2" spans two columns, and "!x" is marked as a heading."""

    def cell(text):
        text, _, columns = text.strip().partition("*")
        return f"<t{'h' if text[:1] == '!' else 'd'} colspan={columns or 1}>{text.lstrip('!')}"

    return from_html("<table>" + "".join("<tr>" + "".join(map(cell, r.split("|"))) for r in rows))


def values(document):
    """Each cell of data after the first in its row, as "row headings, column headings: value"."""
    return [
        ", ".join(map(document.text, [*row.row_headings(cell), *row.column_headings(cell)]))
        + f": {document.text(cell.text)}"
        for row in document.outline.rows.values()
        for cell in row.cells[1:]
        if cell.is_filled and not (row.is_heading or cell.is_heading)
    ]


def test_a_filing_has_each_figure_whole_and_under_both_header_rows():
    document = table(
        " | | Year to June*6 | ",
        "In millions | | 2021*2 | | | 2020*2 | ",
        "Grain | | $ | 6,120 | | | $ | 5,904 | ",
        "Repairs | | 310*2 | | | | 275 | ",
        "Result | | $ | 41 | | | $ | (17 | )",
        "Margin | | | 0.7 | % | | | (0.3 | )%",
    )
    assert values(document) == [
        "Grain, Year to June, 2021: $6,120",
        "Grain, Year to June, 2020: $5,904",
        "Repairs, Year to June, 2021: 310",
        "Repairs, Year to June, 2020: 275",
        "Result, Year to June, 2021: $41",
        "Result, Year to June, 2020: $(17)",
        "Margin, Year to June, 2021: 0.7%",
        "Margin, Year to June, 2020: (0.3)%",
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        # A sign under a heading of its own is a value.
        (["Item | Value | Unit", "Loss | 12 | %"], ["Loss, Value: 12", "Loss, Unit: %"]),
        (["Item | Currency | Price", "Rye | $ | 9"], ["Rye, Currency: $", "Rye, $, Price: 9"]),
        (
            [" | A | B", "Assets | | ", "Current: | | ", "Cash | 5 | ", "Debts | | ", "Loan | | 7"],
            ["Assets, Current:, Cash, A: 5", "Debts, Loan, B: 7"],
        ),
        (
            [" | 2019 | | 2020 | ", " | Q1 | Q2 | Q1 | Q2", "Rye | | 5 | | 8"],
            ["Rye, 2019, Q2: 5", "Rye, 2020, Q2: 8"],
        ),
        (
            [" | 2019 | 2018", "Rye | 5 | 6", " | 2017 | 2016", "Oats | 7 | 8"],
            ["Rye, 2019: 5", "Rye, 2018: 6", "Oats, 2017: 7", "Oats, 2016: 8"],
        ),
        (
            ["!Part | !Old | !New", "Sail | 2 | ", "!Sum | !10 | !20", "Cap | 3 | "],
            ["Sail, Old: 2", "Sum, Old: 10", "Sum, New: 20", "Cap, Old: 3"],
        ),
        # Years in a row of data are no second header.
        (
            ["Name | Term*2", "Ann | 1901 | 1905", "Bo | 1905 | "],
            ["Ann, Term: 1901", "Ann, Term: 1905", "Bo, Term: 1905"],
        ),
        (["Rye | 1,200 | 950", "Oats | 410 | "], ["Rye: 1,200", "Rye: 950", "Oats: 410"]),
        (
            ["Leeds | 09:00 | 10:00", "York | 09:30 | "],
            ["Leeds: 09:00", "Leeds: 10:00", "York: 09:30"],
        ),
        (["Tea | 100g | 250g", "Green | 1.20 | "], ["Green, 100g: 1.20"]),
        (
            ["!Name | Far | !Bank | North", "!Staff | 3 | !Owner | "],
            ["Name: Far", "Name: North", "Staff: 3"],
        ),
        (
            ["Party | 2019 | % | 2023 | %", "Red | 900 | 60 | | 55"],
            ["Red, 2019: 900", "Red, %: 60", "Red, %: 55"],
        ),
        (["Item | Old*2 | New*2", "Tea | 10 | € | 12 | €"], ["Tea, Old: 10€", "Tea, New: 12€"]),
        (
            ["!Item | !2023*2", "Land | n/a | n/a", "Cash | 1 | "],
            ["Land, 2023: n/a", "Land, 2023: n/a", "Cash, 2023: 1"],
        ),
        (
            ["!Name | !Contact*2", "Ann | Hull | ", "Bo | 555 | 556"],
            ["Ann, Contact: Hull", "Bo, Contact: 555", "Bo, Contact: 556"],
        ),
        (
            ["!Size | !8 | !10", "Chest | 80 | ", "!Size | !14 | !16", "Chest | | 100"],
            ["Chest, 8: 80", "Chest, 16: 100"],
        ),
        (
            ["!Drug | !Dose | !Most", " | n/a | n/a", "B | 3 | 4"],
            ["Dose: n/a", "Most: n/a", "B, Dose: 3", "B, Most: 4"],
        ),
        # A name with no values heads no group, and a group ends with its total.
        (["Name | Town | Trade", "Ann | | ", "Bo | Hull | "], ["Bo, Town: Hull"]),
        (["Fax: | ", "Phone: | 555"], ["Phone:: 555"]),
        (
            [" | A | B", "Costs | | ", "Total costs | 5 | ", "Profit | 2 | "],
            ["Costs, Total costs, A: 5", "Profit, A: 2"],
        ),
        (
            ["Bank | Grain | Sacks", "North | Rye | 5"],
            ["North, Grain: Rye", "North, Rye, Sacks: 5"],
        ),
        ([" | 2023*2", "Rye | $ | 9", "Oats | 7 | "], ["Rye, 2023: $9", "Oats, 2023: 7"]),
        (["Team | 1 | 2", "Far | 7 | 4"], ["Far, 1: 7", "Far, 2: 4"]),
        (["Grain | Price", "Rye | 9", "Oats | 7"], ["Rye, Price: 9", "Oats, Price: 7"]),
        (["Type | Tower", "Owner | ", "Height | 21"], ["Type: Tower", "Height: 21"]),
    ],
)
def test_headings_are_found_whether_marked_or_not(rows, expected):
    assert values(table(*rows)) == expected


def test_markdown_has_only_one_header_row_but_a_table_may_have_two():
    rows = ["Mill | Sacks | Sacks", "---|---|---", "Mill | rye | oats", "Far | 210 | 145"]
    assert values(from_markdown("\n".join(rows))) == [
        "Far, Sacks, rye: 210",
        "Far, Sacks, oats: 145",
    ]


def test_a_converted_spreadsheet_has_its_title_and_its_real_header():
    rows = ["ORDER | Unnamed: 1 | Unnamed: 2 | Unnamed: 3", "---|---|---|---"]
    rows += ["NaN | NaN | NaN | NaN", "Grain | NaN | Sacks | Price", "Rye | NaN | 14 | 35"]
    assert str(from_markdown("\n".join(rows))) == "ORDER\nGrain | Sacks | Price\nRye | 14 | 35"
    assert values(table("Call | Gives | Note", "sqrt(-1) | NaN | ")) == ["sqrt(-1), Gives: NaN"]


def test_a_row_that_only_opens_spanning_headings_heads_no_column():
    document = from_html(
        "<table><tr><th>Bank<th>Grain<th>Ground<th>Sold"
        "<tr><th rowspan=2>North<tr><td>Rye<td>410<td>395"
        "<tr><th rowspan=2>South<tr><td>Oats<td>620<td>540"
    )
    assert values(document)[-2:] == ["South, Ground: 620", "South, Sold: 540"]
    assert len(document.outline.rows) == 3


def test_a_printed_passage_keeps_every_header_row_and_group():
    header = [" | Mills*2", " | Far*2", " | Spring*2", " | 2019 | 2020", " | sacks | sacks"]
    body = [f"Grain {number} | {number}00 | 5" for number in range(1, 12)]
    document = table(*header, "Ground | | ", "For bread | | ", *body)
    span = Span(place := document.words.index("900"), place + 1)
    lines = passage(document, document.candidates.span(0), [span], [span]).splitlines()
    firsts = [line.strip(" |").split(" |")[0].strip() for line in lines]
    assert firsts[:7] == ["Mills", "Far", "Spring", "2019", "sacks", "Ground", "For bread"]
    assert any("[[900]]" in line for line in lines)


def test_pages_and_lists_in_cells_keep_their_words_when_gaps_are_dropped():
    builder = DocumentBuilder()
    builder.open("Table")
    for row in (["Grain", "", "Sacks"], ["Rye", "", "40"], ["Oats", "", "50"]):
        builder.start_page()
        builder.open("Tr")
        for text in row:
            builder.open("Td")
            builder.open("P")
            builder.add_text(text)
            builder.close()
            builder.close()
        builder.close()
    builder.close()
    document = builder.finish()
    assert [document.page_number(document.words.index(w)) for w in ("Sacks", "40", "Oats")] == [
        *(1, 2, 3)
    ]
    spans = map(document.candidates.span, range(len(document.candidates)))
    assert [document.text(span) for span in spans][-3:] == ["Oats | 50", "Oats", "50"]


def test_no_table_loses_a_word_or_a_tag(tmp_path):
    rng = random.Random(0)
    texts = ["", "", "$", ")", "%", "€", "(12", "7.5", "2019", "-", "Rye", "Total", "Costs:"]

    def random_table(depth):
        def cell():
            spans = rng.choice(["", "", "", " colspan=2", " rowspan=2"])
            content = random_table(0) if depth and rng.random() < 0.1 else rng.choice(texts)
            return f"<t{rng.choice('ddh')}{spans}>{content}"

        rows = ("".join(cell() for _ in range(rng.randint(1, 5))) for _ in range(rng.randint(1, 5)))
        return f"<table><tr>{'<tr>'.join(rows)}</table>"

    inner = "<table><tr><th>A<td><td><tr><th>B<td><td>7</table>"
    repeated = f"<table><tr><th>A<th>B<tr><th rowspan=2>{inner}<tr><td>5</table>"
    late = f"<table><tr><th>A<th>B<tr><td>1<td><table><tr>{'<th>' * 40}Rye</table></table>"
    for html in (repeated, late, *(random_table(1) for _ in range(400))):
        (tmp_path / "a.html").write_text(html)
        plain, words = released.read_page(str(tmp_path / "a.html")).words, from_html(html).words
        assert {word for word in plain if word[0] != "<"} == {w for w in words if w[0] != "<"}
        assert 2 * sum(word[:2] == "</" for word in words) == sum(w[0] == "<" for w in words)
