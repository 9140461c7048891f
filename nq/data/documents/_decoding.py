"""Bytes to text, by the browsers' rules, but with no guess that could garble it."""

import re

from nq.system.errors import NqError


def decode_html(content: bytes, path: str, content_type: str | None = None) -> str:
    from w3lib import encoding

    if (
        encoding.read_bom(content)[0]
        or encoding.http_content_type_encoding(content_type)
        or encoding.html_body_declared_encoding(content)
    ):
        return encoding.html_to_unicode(content_type, content)[1]
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        name, text = encoding.html_to_unicode(content_type, content)
        # UTF-8 with a stray byte is guessed to be anything, and Western text often Slavic.
        if name == "cp1252" and content.decode(errors="ignore").isascii():
            return text
        line = len((content[: error.start] + b".").splitlines())
        raise NqError(
            f"{path}:{line}: the byte 0x{content[error.start]:02X} is not UTF-8, and the file names"
            " no other encoding; save it as UTF-8"
        ) from None


def decode_text(content: bytes, path: str) -> str:
    """Outside HTML, a <meta> tag is only quoted, so it is hidden from the decoder."""
    hidden = re.sub(rb"(?i)<(?=meta|\?xml)", b"<\x01", content)
    return decode_html(hidden, path).replace("<\x01", "<")


def rough_text(content: bytes) -> str:
    """Enough to tell a format by, from any bytes."""
    from w3lib import encoding

    return encoding.html_to_unicode("text/plain; charset=utf-8", content)[1]
