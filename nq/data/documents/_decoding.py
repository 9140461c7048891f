"""Bytes to text, by the browsers' rules."""

import re


def decode_html(content: bytes, content_type: str | None = None) -> tuple[str, str]:
    """The encoding, and the text."""
    from w3lib.encoding import html_to_unicode

    return html_to_unicode(content_type, content)


def decode_text(content: bytes) -> tuple[str, str]:
    """Outside HTML, a <meta> tag is only quoted, so it is hidden from the decoder."""
    encoding, text = decode_html(re.sub(rb"(?i)<(?=meta)", b"<\x01", content))
    return encoding, text.replace("<\x01", "<")
