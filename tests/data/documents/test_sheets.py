"""Workbooks, CSV and JSON as pages."""

import datetime
import json
import re

import pytest

from nq.data.documents import limits
from nq.data.documents.sheets import from_delimited, from_json, from_workbook, read_workbook
from nq.system.errors import NqError
from tests.data.workbooks import edited, new_workbook, saved

SHEET, SETTINGS = "xl/worksheets/sheet1.xml", "xl/workbook.xml"
FARES = [["Ferry", "Adult", "Child"], ["Tern", 12, 6], ["Gannet", 15, 8]]
FARES_TEXT = "Ferry | Adult | Child\nTern | 12 | 6\nGannet | 15 | 8"


def page(rows):
    return str(from_workbook(saved(new_workbook(Fares=rows)))).removeprefix("# Fares\n\n")


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (1874.0, "General", "1874"),
        (0.1 + 0.2, "General", "0.3"),
        (100.1 - 100, "General", "0.1"),
        (3.14159265358979, "General", "3.14159265358979"),
        (0.00004, "General", "0.00004"),
        (6.02e23, "0.00E+00", "6.02E+23"),
        (0.15, "0%", "15%"),
        (0.12345, "0.00%", "12.35%"),
        (-0.031, "0.0%;[Red]-0.0%", "-3.1%"),
        (15, '0"%"', "15%"),
        (2.5, "0", "3"),
        (1.5, "0.0#", "1.5"),
        (1234567, "#,##0", "1,234,567"),
        (1234567, '#,##0,"k"', "1234567"),
        (501, "00000", "00501"),
        (1200.5, '"$"#,##0.00', "$1,200.50"),
        (9.9, r"#,##0.00\ [$€-407]", "9.90 €"),
        (-348, r'_("$"* #,##0_);_("$"* \(#,##0\);_("$"* "-"_);_(@_)', "($348)"),
        (-348, "#,##0_);[Red]#,##0_)", "-348"),
        (40, '0" kg"', "40 kg"),
        (0.75, "# ?/?", "0.75"),
        (True, "General", "TRUE"),
        (datetime.date(2021, 3, 4), "dd/mm/yyyy", "2021-03-04"),
        (datetime.date(2021, 3, 4), "mmm-yy", "2021-03"),
        (datetime.datetime(2021, 3, 4, 9, 30), "m/d/yy h:mm", "2021-03-04 09:30"),
        (datetime.time(21, 10), "h:mm", "21:10"),
        (datetime.time(21, 10, 5), "h:mm:ss", "21:10:05"),
        (datetime.timedelta(hours=37, minutes=30), "[h]:mm", "37:30"),
        ("#DIV/0!", "General", "#DIV/0!"),
        ("=SUM(B1:B9)", "General", "=SUM(B1:B9)"),
        ("two_x000D_\nlines", "General", "two\r\nlines"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(value, number_format, shown):
    book = new_workbook(Cells=[[value]])
    book["Cells"]["A1"].number_format = number_format
    assert read_workbook(saved(book))[0].rows == {1: {1: shown}}


def test_a_formula_gives_its_value_only_if_it_was_calculated():
    content = saved(new_workbook(Sums=[["=2-2"]]))
    with_zero = edited(content, SHEET, "</f><v></v>", "</f><v>0</v>")
    calculated = edited(with_zero, SETTINGS, 'fullCalcOnLoad="1"', "")
    assert read_workbook(with_zero)[0].rows == {1: {1: "=2-2"}}
    assert read_workbook(calculated)[0].rows == {1: {1: "0"}}


def test_each_visible_sheet_has_a_heading():
    book = new_workbook(Fares=FARES, Empty=[], Old=[["Tern", 9]], Notes=[["Dogs go free."]])
    book["Old"].sheet_state = "hidden"
    document = from_workbook(saved(book))
    assert str(document) == f"# Fares\n\n{FARES_TEXT}\n\n# Notes\n\nDogs go free."
    assert (document.words.count("<Table>"), document.words.count("<P>")) == (1, 1)


def test_blank_rows_separate_tables_and_notes():
    rows = [["Summer"], [], *FARES, [], ["Pier", 2020, 2021], ["North", 3, 4], [], ["Cash only."]]
    assert (
        page(rows) == f"Summer\n\n{FARES_TEXT}\n\nPier | 2020 | 2021\nNorth | 3 | 4\n\nCash only."
    )


def test_blank_rows_within_a_table_do_not_part_figures_from_their_headings():
    rows = [FARES[0], [], *FARES[1:], [], ["Both", 25, 13]]
    assert page(rows) == f"{FARES_TEXT}\nBoth | 25 | 13"


def test_a_merged_cell_stands_in_each_of_its_rows_and_spans_its_columns():
    rows = [["Pier", "Ferry", "Adult", "Child"], ["North", "Tern", 12, 6], [None, "Skua", "free"]]
    book = new_workbook(Fares=rows)
    book["Fares"].merge_cells("A2:A3")
    book["Fares"].merge_cells("C3:D3")
    words = " ".join(from_workbook(saved(book)).words)
    assert re.search(r'North </T.> <Td> Skua </Td> <Td_colspan="2"> free </Td> </Tr>', words)


def test_a_cell_far_away_costs_nothing():
    book = new_workbook(Fares=FARES)
    book["Fares"]["XFD1048576"] = "stray"
    assert str(from_workbook(saved(book))) == f"# Fares\n\n{FARES_TEXT}\n\nstray"


def test_too_many_cells_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "WORDS", 8)
    with pytest.raises(NqError, match="has 9 cells or more in a sheet, which is over the limit"):
        read_workbook(saved(new_workbook(Fares=FARES)))


@pytest.mark.parametrize(
    ("member", "old", "new", "message"),
    [
        (SHEET, "</sheetData>", "", "is damaged"),
        (SHEET, "<v>12</v>", "<v>twelve</v>", "is damaged"),
        (SHEET, "", None, "is damaged .a sheet is missing"),
        ("xl/styles.xml", "<fills", "<", "is damaged"),
        (SETTINGS, "schemas.openxmlformats.org", "purl.oclc.org/ooxml", "is a Strict Open XML"),
    ],
)
def test_a_workbook_that_cannot_be_read_is_refused_in_one_line(member, old, new, message):
    with pytest.raises(NqError, match=message) as raised:
        from_workbook(edited(saved(new_workbook(Fares=FARES)), member, old, new))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_a_csv_is_a_table(separator, line_end):
    text = line_end.join(separator.join(map(str, row)) for row in FARES)
    assert str(from_delimited(text)) == FARES_TEXT
    assert str(from_delimited(f"sep={separator}{line_end}{text}")) == FARES_TEXT


def test_commas_within_cells_do_not_separate():
    assert str(from_delimited("Fare, euros;Ferry\n1,5;Tern\n")) == "Fare, euros | Ferry\n1,5 | Tern"
    assert str(from_delimited('Ferry,Seats\nTern,"1,200"\n')) == "Ferry | Seats\nTern | 1,200"


def test_an_open_quote_is_refused_but_tsv_needs_no_quoting():
    with pytest.raises(NqError, match="line 2: a quote is not closed"):
        from_delimited('Ferry,Fare\n"Tern,12\nGannet,15\n')
    assert str(from_delimited('Ferry\tFare\n"Tern\t12\n')) == 'Ferry | Fare\n"Tern | 12'


RECORDS = [dict(zip(FARES[0], row, strict=True)) for row in FARES[1:]]


@pytest.mark.parametrize(
    "text", [json.dumps(RECORDS, indent=1), "\n".join(map(json.dumps, RECORDS)), json.dumps(FARES)]
)
def test_json_records_and_rows_are_a_table(text):
    assert str(from_json(text)) == FARES_TEXT


def test_nested_json_gives_each_value_its_keys():
    text = '{"pier": {"depth": 4.50, "lit": true, "days": ["Mon", "Fri"]}, "fares": %s}'
    assert str(from_json(text % json.dumps(RECORDS))) == (
        f"pier depth | 4.50\npier lit | true\npier days | Mon, Fri\n\n# fares\n\n{FARES_TEXT}"
    )


def test_broken_json_is_refused_with_its_line():
    with pytest.raises(NqError, match="line 2: broken JSON"):
        from_json('{"a": 1}\n{"a": }')
    with pytest.raises(NqError, match="nested"):
        from_json("[" * 100_000)
