"""Excel workbooks for tests."""

import io
import zipfile

import openpyxl


def new_workbook(**sheets):
    """Each sheet is a list of rows."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(content, member, old, new):
    """With `old` replaced in one part's XML. The part is left out if `new` is None."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    text = parts.pop(member).decode()
    assert old in text
    if new is not None:
        parts[member] = text.replace(old, new)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return file.getvalue()
