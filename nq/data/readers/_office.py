"""Refuses PDF and office files by name, with a command that converts them."""

import os
import shlex
from collections.abc import Collection

from nq.system.errors import NqError

_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_BY_OPENING = {b"%PDF": "a PDF", b"{\\rtf": "an RTF document"}
_BY_SUFFIX = {".doc": "a Word document", ".xls": "an Excel workbook"}
_BY_MEMBER = {
    "word/document.xml": "a Word document",
    "xl/workbook.xml": "an Excel workbook",
    "xl/workbook.bin": "an Excel workbook",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "META-INF/manifest.xml": "an OpenDocument file",
}


def check_opening(path: str, opening: bytes, convert_to: str) -> None:
    if opening.startswith(_OLD_OFFICE):
        suffix = os.path.splitext(path)[1].lower()
        _refuse(path, _BY_SUFFIX.get(suffix, "a Word or Excel file"), convert_to)
    for prefix, kind in _BY_OPENING.items():
        if opening.startswith(prefix):
            _refuse(path, kind, convert_to)


def check_members(path: str, names: Collection[str], convert_to: str) -> None:
    """Today's office files are zip archives."""
    for name, kind in _BY_MEMBER.items():
        if name in names:
            _refuse(path, kind, convert_to)


def _refuse(path: str, kind: str, convert_to: str) -> None:
    quoted = shlex.quote(f"./{path}" if path.startswith("-") else path)
    if kind == "a PDF":
        command = f"pdftotext {quoted}"
    else:
        # 44, 34 and 76 are LibreOffice's codes for commas, quotes and UTF-8.
        target = "'csv:Text - txt - csv (StarCalc):44,34,76'" if convert_to == "csv" else convert_to
        command = f"libreoffice --headless --convert-to {target} {quoted}"
    what = "neither HTML nor plain text" if convert_to == "html" else "neither CSV nor JSON"
    raise NqError(f"{path}: is {kind}, which is {what}; convert it with: {command}")
