"""Markdown to a Document."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nq.data.documents import limits
from nq.data.documents.document import Document
from nq.data.documents.html import from_html

if TYPE_CHECKING:
    from markdown_it.token import Token

_FRONT_MATTER = re.compile(r"\A---\r?\n\w[\w-]*:.*?\n---\r?\n", re.DOTALL)
_TITLE = re.compile(r"^title:(?:[ \t]*[>|]-?\s+|[ \t]*)[\"']?(.*?)[\"']?\r?$", re.MULTILINE)
_START_TAG = re.compile(r"<([a-z][\w-]*)", re.IGNORECASE)
_MARKDOWN_END_TAG = re.compile(r"</([a-z][\w-]*)", re.IGNORECASE)
_NEED_NO_END = {"br", "col", "hr", "img", "source", "wbr"}
_MAY_LACK_END = {"dd", "dt", "li", "p", "td", "th", "tr"}


def from_markdown(markdown: str) -> Document:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin
    from mdit_py_plugins.footnote import footnote_plugin

    limits.check(len(markdown), limits.CHARACTERS, "characters")
    if front := _FRONT_MATTER.match(markdown):
        title = _TITLE.search(front[0])
        markdown = (f"# {title[1]}\n\n" if title else "") + markdown[front.end() :]
    parser = MarkdownIt("commonmark", {"maxNesting": limits.NESTING})
    parser.enable(["table", "strikethrough"]).use(footnote_plugin, inline=False)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False)  # not "$5 or $6"
    environment: dict = {}
    tokens = parser.parse(markdown, environment)
    # The parser drops, in silence, what lies deeper than maxNesting.
    deepest = max((token.level for token in tokens), default=0)
    limits.check(deepest + 2, limits.NESTING, "levels of nested lists and quotations or more")
    blocks = [token for token in tokens if token.type == "html_block"]
    _keep_placeholders(blocks, _closed_names(markdown) | _MAY_LACK_END)
    for token in tokens:
        inline = token.children or []
        _keep_placeholders(
            [child for child in inline if child.type == "html_inline"], _closed_names(token.content)
        )
        _keep_products(inline)
    return from_html(parser.renderer.render(tokens, parser.options, environment))


def _closed_names(text: str) -> set[str]:
    return {name.lower() for name in _MARKDOWN_END_TAG.findall(text)} | _NEED_NO_END


def _keep_placeholders(tokens: Sequence["Token"], elements: set[str]) -> None:
    """A tag that never ends is text, as in `--name <title>` and `List<String>`."""
    for token in tokens:
        token.content = _START_TAG.sub(
            lambda tag: tag[0] if tag[1].lower() in elements else f"&lt;{tag[1]}", token.content
        )


def _keep_products(inline: Sequence["Token"]) -> None:
    """CommonMark takes 2*3*4 for 234 with an emphasis."""
    for start in range(len(inline) - 3):
        before, opening, inner, closing = inline[start : start + 4]
        is_emphasis = (opening.type, closing.type) == ("em_open", "em_close")
        if is_emphasis and before.content[-1:].isdecimal() and inner.content[:1].isdecimal():
            for token in (opening, closing):
                token.type, token.content = "text", token.markup
