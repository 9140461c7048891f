"""A PDF to a Document."""

from nq.data.documents.document import Document, DocumentBuilder
from nq.system.errors import NqError


def from_pdf(content: bytes) -> Document:
    import pypdfium2

    builder = DocumentBuilder()
    try:
        with pypdfium2.PdfDocument(content) as pdf:
            for page in pdf:
                builder.start_page()
                builder.add_text(page.get_textpage().get_text_range())
    except pypdfium2.PdfiumError as error:
        if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
            raise NqError("is a PDF that needs a password", "save a copy without one") from None
        raise NqError("is a PDF that is cut off or damaged", "save or download it again") from None
    if not (document := builder.finish()).words:
        raise NqError("is a PDF with no text, such as a scan", "add text to it with ocrmypdf")
    return document
