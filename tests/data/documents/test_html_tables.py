"""Which of a web page's tables hold data, and what their cells are."""

import pytest

from nq.data.documents.html import from_html

PROSE = "The miller kept the stones dressed and the sails in good repair. " * 4
ESSAY = f"<p>{PROSE}</p>" * 4


def table(*rows):
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def lines(html):
    return str(from_html(html)).splitlines()


LAYOUTS = {
    "one cell": table(["Closed today"]),
    "a picture and an essay": table(["<img alt=Menu>", "", f"{PROSE}<br><br>{PROSE}"]),
    "a menu and an essay": table(["Menu", f"{PROSE}<br><br>{PROSE}"]),
    "a column of prose": table(["Dear all,"], [PROSE], ["Yours"]),
    "a letter in a frame": table([table(["", table(["<p>Dear all,"], ["<p>Yours"]), ""])]),
    "columns of a list": table(["<ul><li>a<li>b</ul>", "<ul><li>c<li>d</ul>"]),
    "a whole page": table(["Mills", "Search"], ["Menu", ESSAY]),
    "a small page": table(["Mills", "<h1>Far Mill</h1>"], ["Menu", "It is old."]),
    "sections": table(["<h3>Stones</h3>"], ["<p>1", "<p>Why?"], ["<p>A", ESSAY]),
    "a section under a header": f"<table><tr><th>Menu<th>News<tr><td>a<td><h2>Rye</h2>{PROSE}",
}
TABLES = {
    "one row": table(["Toll", "3"]),
    "one row of Word's": table(["<p>Toll", "<p>3"]),
    "one column": table(["Rye"], ["Oat"]),
    "a form of Word's": table(["<p>Name", "<p>&nbsp;"], ["<p>Mill", "<p>&nbsp;"]),
    "Word's long cells": table(["<p>Mill", "<p>Story"], ["<p>Far", ESSAY]),
    "rows that are alike": table(["Mill", "Story"], ["Far", ESSAY], ["Low", "None"]),
    "a marked header": f"<table><thead><tr><td>Story<tbody><tr><td>{ESSAY}",
    "pictures under headings": "<table><tr><th><h2>Mill<th><h2>Open" + "<tr><td>Far<td><img>" * 2,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_table_that_lays_out_a_page_is_no_table(name):
    assert "<Table>" not in from_html(LAYOUTS[name]).words


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_data_is_a_table(name):
    assert from_html(TABLES[name]).words[0] == "<Table>"


def test_a_frame_around_a_table_leaves_that_table():
    inner = "<table><tr><th>Mill<th>Toll<tr><td>Far<td>3</table>"
    assert from_html(table(["", inner])).words == from_html(inner).words


def test_a_table_in_a_cell_leaves_the_outer_one_whole():
    inner = table(["<p>Rye", "<p>2"], ["<p>Oat", "<p>1"])
    document = from_html(table(["Mill", "Tolls"], ["Far", inner]))
    assert str(document) == "Mill | Tolls\nFar | Rye 2; Oat 1"


@pytest.mark.parametrize(
    "header",
    [
        "<tr><th><h2>Mill</h2><th><h2>Toll</h2>",
        "<tr><td><h1>Mill</h1><td><h3>Toll</h3>",
        "<thead><tr><td>Mill<td>Toll</thead>",
        "<tr><td role=columnheader>Mill<td role=columnheader>Toll",
    ],
)
def test_header_cells(header):
    words = from_html(f"<table>{header}<tr><td>Far<td>3<tr><td>Low<td>5").words
    assert " ".join(words).startswith(
        "<Table> <Tr> <Th> Mill </Th> <Th> Toll </Th> </Tr> <Tr> <Td>"
    )


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("<a href=w><img alt=Wales></a>&nbsp;", "Wales"),
        ("<img alt=Wales><span hidden>W</span>", "Wales"),
        ("<img alt=Wales> Far", "Far"),
        ("<img alt=flag.png>", ""),
        ("<a accesskey=n><img alt=Next></a>", ""),
        ("<img class=tex alt='$a+b$'>", "a+b"),
        ("<svg><title>Open</title><path/></svg>", "Open"),
        ("<i class=icon aria-label=Shut></i>", "Shut"),
        ("<i class='fa fa-check'></i>", "yes"),
        ("<i class='bi bi-x'></i>", "no"),
        ("<p>✔\ufe0f</p>", "yes"),
        ("✗", "no"),
        ("✓ mostly", "✓ mostly"),
        ("<label><input type=checkbox checked></label>", "yes"),
        ("<input type=checkbox>", "no"),
        ("<input type=checkbox> Rye", "(no) Rye"),
        ("<div class='checkbox checkbox-on'></div>", "yes"),
        ("<span role=checkbox aria-checked=false></span>", "no"),
    ],
)
def test_a_picture_that_is_all_of_a_cell_is_read_as_words(cell, text):
    assert lines(table(["A", cell, "B"], ["1", "2", "3"]))[0] == f"A | {text} | B".replace(
        "  ", " "
    )


def test_a_picture_across_a_table_is_ornament():
    assert lines("<table><tr><th colspan=2><img alt=Logo><tr><th>Toll<td>3") == ["Toll | 3"]


@pytest.mark.parametrize("role", ["table", "grid", "treegrid"])
def test_roles_make_a_table(role):
    html = f"""<div role={role}><div>Tolls</div><div role=rowgroup><div role=row>
    <b role=columnheader>Mill</b><b role=columnheader aria-colspan=2>Toll</b></div></div>
    <div><div role=rowgroup><div role=row><b role=rowheader aria-rowspan=2>Far</b>
    <div><b role=cell>3</b><b role=gridcell>4</b></div></div><div role=row hidden>x</div>
    <div role=row><b role=cell>5</b><b role=cell>6</b></div></div></div></div>"""
    same = """<table><caption>Tolls</caption><tr><th>Mill<th colspan=2>Toll
    <tr><th rowspan=2>Far<td>3<td>4<tr><td>5<td>6"""
    assert from_html(html).words == from_html(same).words


def test_a_role_without_rows_makes_no_table():
    assert lines("<div role=grid><p>Rye<p>Oat</div>") == ["Rye", "", "Oat"]
