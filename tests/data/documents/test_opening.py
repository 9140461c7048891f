import gzip
import io
import shlex
import zipfile

import pytest

from nq.data.documents import limits
from nq.data.documents.opening import binary_format, read_whole
from nq.data.documents.saved_page import read_page
from nq.system.errors import NqError


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def old_office(stream):
    return b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500) + stream.encode("utf-16-le")


def open_document(kind):
    return zipped(
        {"mimetype": f"application/vnd.oasis.opendocument.{kind}", "META-INF/manifest.xml": ""}
    )


BINARY = {
    "pdf": b"%PDF-1.7\n" + zipped({"attached.txt": "Rye"}),
    "docx": zipped({"_rels/.rels": "", "word/document.xml": "<a/>"}),
    "xlsx": zipped({"_rels/.rels": "", "xl/workbook.xml": "<a/>"}),
}


@pytest.mark.parametrize("kind", BINARY)
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda content: zipped({"a": content})])
def test_a_pdf_or_an_office_file_comes_whole(kind, pack, tmp_path):
    (path := tmp_path / "file").write_bytes(pack(BINARY[kind]))
    content = read_whole(str(path), is_page=True)
    assert (content, binary_format(content)) == (BINARY[kind], kind)
    if kind == "xlsx":
        assert read_whole(str(path)) == content
    else:
        with pytest.raises(NqError, match=r"is a (PDF|Word document), which is neither CSV nor"):
            read_whole(str(path))


@pytest.mark.parametrize(
    ("content", "kind", "target"),
    [
        (old_office("WordDocument"), "a Word document in the old format", "docx"),
        (old_office("Workbook"), "an Excel workbook in the old format", "xlsx"),
        (open_document("text"), "an OpenDocument text", "docx"),
        (open_document("spreadsheet"), "an OpenDocument spreadsheet", "xlsx"),
        (zipped({"ppt/presentation.xml": ""}), "a PowerPoint presentation", "pdf"),
        (b"{\\rtf1 Rye}", "an RTF document", "docx"),
    ],
    ids=["doc", "xls", "odt", "ods", "pptx", "rtf"],
)
def test_another_office_file_is_refused_with_a_command(content, kind, target, tmp_path):
    (path := tmp_path / "a; rm $b").write_bytes(content)
    with pytest.raises(NqError, match=f"is {kind}, ") as caught:
        read_page(str(path))
    words = shlex.split(str(caught.value).partition("convert it with: ")[2])
    assert words == ["libreoffice", "--headless", "--convert-to", target, str(path)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", old_office("EncryptedPackage"), "with a password"),
        ("a.docx", BINARY["docx"][:-30], "cut off or damaged"),
        ("a.pdf", b"<html><p>Forbidden", "is no PDF file"),
    ],
    ids=["password", "cut off", "misnamed"],
)
def test_a_file_that_cannot_be_opened_says_why(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NqError, match=f"{name}: .*{message}"):
        read_page(str(tmp_path / name))


def test_the_limit_on_text_holds_after_unpacking_and_spares_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 1 << 20)
    path, large = tmp_path / "a.docx", bytes(2 << 20)
    path.write_bytes(zipped({"word/document.xml": "", "word/media/a.png": large}))
    assert binary_format(read_whole(str(path), is_page=True)) == "docx"
    path.write_bytes(zipped({"word/document.xml": large}))
    with pytest.raises(NqError, match=r"a\.docx: is over the limit of 1 MiB when unpacked"):
        read_page(str(path))
