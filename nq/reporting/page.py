"""A report's contents, its scripts and its styles in one HTML file that loads nothing else."""

import base64
import gzip
import hashlib
import string
from importlib import resources
from typing import Any

import msgspec

from nq.system import files

# Each uses those before it.
_SCRIPTS = ("elements", "search", "filters", "overview", "cards", "tables", "view")


def report_page(contents: dict[str, Any]) -> bytes:
    def read(name: str) -> str:
        return (resources.files("nq.reporting.web") / name).read_text(encoding="utf-8")

    packed = gzip.compress(msgspec.json.encode(contents), 6, mtime=0)
    script = '"use strict";\n' + "\n".join(read(f"{name}.js") for name in _SCRIPTS)
    # In base64, no page text can end its element. The script sets text only, and the hash lets no
    # other script run.
    fields = {
        "data": base64.b64encode(packed).decode(),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "styles": read("report.css"),
    }
    return string.Template(read("report.html")).substitute(fields).encode()


def is_report(path: str) -> bool:
    with files.reading(path) as file:
        return b"<title>nq report</title>" in file.read(1000)
