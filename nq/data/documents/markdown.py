"""Markdown to a Document."""

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import regex

from nq.data.documents import limits
from nq.data.documents.document import Document
from nq.data.documents.html import from_html

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

_FRONT_MATTER = re.compile(
    r"\s*(---|\+\+\+)[ \t]*\n(?:(?:#.*)?\n)*[\"']?\w[\w\"'-]* *[:=](?s:.*?)\n(?:\1|\.\.\.)[ \t]*$",
    re.MULTILINE,
)
_TITLE = re.compile(
    r"^[\"']?title[\"']? *[:=](?:[ \t]*[>|]-?\s+|[ \t]*)(.*)", re.MULTILINE | re.IGNORECASE
)
# What a site's generator replaces, outside code. Liquid runs only on a page with front matter.
_CODE = (
    r"^[ \t>]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*$(?s:.*?)(?:^[ \t>]*(?P=fence)|\Z)|``.+?``|`[^`\n]+`"
)
_HUGO_TAG = r"\{\{[<%][^{}]*[>%]\}\}"
_LIQUID_TAG = r"\{%[^{}]*%\}"
_BRACES = r"\{(?:[^{}]++|" * 4 + r"\{\})*+\}" + r")*+\}" * 3  # nested four deep
_JSX = rf"</?[A-Z][\w.]*+(?:\"[^\"]*+\"|[^<>{{}}\"]++|{_BRACES})*+>|\{{/\*[^{{}}]*\*/\}}"
_SCRIPT = r"^(?:import [^\n]*['\"{]|export (?:const|function|default) )[^\n]*(?:\n[^\n]+)*+"
_THEME_IMPORT = re.compile(r"^import \w+ from ['\"]@(theme|site)/", re.MULTILINE)
_LISTING_TAG = re.compile(r"\{[{<%-]+\s*(/|end)?highlight\b")
_TAG_NAME = re.compile(r"(?:end)?(\w[\w.-]*)")
_ENDED_TAG = re.compile(r"(?:[<%] ?/ ?|\{%-? *end)(\w[\w.-]*)")
_LABEL = re.compile(r"\b(?:label|title|caption|text|name|header)=(\"[^\"]*\"|'[^']*')")
# The first line of a note or a tab. With colons, a bare line ends it; else its text is indented.
_BLOCK_LINE = re.compile(
    r"(?:!!!|\?\?\?\+?) ?(?=\w)(?:[\w-]+ *$|[\w -]+(?=\".*\" *$))?(?P<title>.*)"
    r"|===[!+]* (?P<tab>\".*)"
    r"|:{3,} *(?P<kind>\{[^{}]*\}|[\w.-]*)(?P<label>.*)"
)
_LONGEST_LABEL = 80
_START_TAG = re.compile(r"<([a-z][\w-]*)", re.IGNORECASE)
_MARKDOWN_END_TAG = re.compile(r"</([a-z][\w-]*)", re.IGNORECASE)
_NEED_NO_END = {"br", "col", "hr", "img", "source", "wbr"}
_MAY_LACK_END = {"dd", "dt", "li", "p", "td", "th", "tr"}
_PLAIN_TEXT = re.compile(r"(?:[^\n\\`*_~\[\]!<&$]+|\\[!-/:-@\[\]-`{-~]){1,1000}")
# The parser leaves these as they are, but is slow to find that out.
_NORMAL_URL = re.compile(r"(?:https?://[a-z.-]{1,63}/|(?!//))[\w./#-]*", re.ASCII)


def from_markdown(markdown: str, is_mdx: bool = False) -> Document:
    return from_html(as_html(markdown, is_mdx))


def as_html(markdown: str, is_mdx: bool = False) -> str:
    limits.check(len(markdown), limits.CHARACTERS, "characters")
    markdown = re.sub(r"\r\n?", "\n", markdown)
    tags = [_HUGO_TAG]
    if front := _FRONT_MATTER.match(markdown):
        title = _TITLE.search(front[0])
        markdown = (f"# {_unquoted(title[1])}\n" if title else "") + markdown[front.end() :]
        tags.append(_LIQUID_TAG)
    if is_mdx := is_mdx or bool(front and _THEME_IMPORT.search(markdown)):
        tags += [_JSX, _SCRIPT]
    pattern = rf"(?m){_CODE}|(?P<alone>^[ \t]*+)?(?P<tag>{'|'.join(tags)})(?P<end>[ \t]*+$)?"
    if front or is_mdx or "{{" in markdown:  # Most pages have no tag, and the search is slow.
        ended = set(_ENDED_TAG.findall(markdown))
        markdown = regex.sub(pattern, lambda match: _without_tag(match, ended), markdown)
    parser = _parser(is_mdx, limits.NESTING)
    environment: dict = {}
    tokens = parser.parse(markdown, environment)
    # The parser drops, in silence, what lies deeper than maxNesting.
    deepest = max((token.level for token in tokens), default=0)
    limits.check(deepest + 2, limits.NESTING, "levels of nested lists and quotations or more")
    blocks = [token for token in tokens if token.type == "html_block"]
    _keep_placeholders(blocks, _closed_names(markdown) | _MAY_LACK_END)
    for token in tokens:
        if inline := token.children:
            if html := [child for child in inline if child.type == "html_inline"]:
                _keep_placeholders(html, _closed_names(token.content))
            _keep_products(inline)
    return parser.renderer.render(_in_sections(tokens), parser.options, environment)


@functools.cache
def _parser(is_mdx: bool, nesting: int) -> "MarkdownIt":
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin
    from mdit_py_plugins.footnote import footnote_plugin

    parser = MarkdownIt("commonmark", {"maxNesting": nesting})
    parser.enable(["table", "strikethrough"]).use(footnote_plugin, inline=False)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False)  # not "$5 or $6"
    parser.block.ruler.before(
        "table", "note", _note_or_tab, {"alt": ["paragraph", "blockquote", "list"]}
    )
    if is_mdx:  # There, indentation means nothing.
        parser.disable("code")
    parser.inline.ruler.at("text", _plain_text)
    normalized = parser.normalizeLink
    parser.normalizeLink = (  # type: ignore[method-assign]
        lambda url: url if _NORMAL_URL.fullmatch(url) else normalized(url)
    )
    parser.parse("text")  # Its first use compiles the rules, which two threads must not do at once.
    return parser


def _plain_text(state: "StateInline", is_probe: bool) -> bool:
    """The parser's own rule stops at each escape, and at signs that no other rule here reads."""
    if not (match := _PLAIN_TEXT.match(state.src, state.pos, state.posMax)):
        return False
    if not is_probe:
        state.pending += match[0].replace("\\", "")
    state.pos = match.end()
    return True


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text[:1] + text[-1:] in ('""', "''", "[]") else text


def _without_tag(match: regex.Match, ended: set[str]) -> str:
    """A tag leaves its label. A pair on lines of their own make a block, as colons do."""
    if not match["tag"]:
        return match[0]
    label = _unquoted(found[1]) if (found := _LABEL.search(match["tag"])) else ""
    is_paired = (name := _TAG_NAME.search(match["tag"])) and name[1] in ended
    if match["alone"] is None or match["end"] is None or not is_paired:
        return (match["alone"] or "") + label + (match["end"] or "")
    if _LISTING_TAG.match(match["tag"]):
        return match["alone"] + "```"
    return f"{match['alone']}::: block {label}" if label else match["alone"] + ":::"


def _note_or_tab(state: "StateBlock", line: int, end_line: int, is_probe: bool) -> bool:
    """A rule of the parser. A block's label is a heading, unless it is a sentence."""
    match = _BLOCK_LINE.fullmatch(
        state.src, state.bMarks[line] + state.tShift[line], state.eMarks[line]
    )
    if not match or state.is_code_block(line):
        return False
    if is_probe:
        return True
    label = _unquoted((match["title"] or match["tab"] or match["label"] or "").rstrip(": "))
    if label:
        tag = "p" if label.endswith(".") or len(label) > _LONGEST_LABEL else "h6"
        state.push("label_open", tag, 1)
        text = state.push("inline", "", 0)
        text.content, text.children = label, []
        state.push("label_close", tag, -1)
    state.line = line + 1
    if match["kind"] is None:
        state.push("block_open", "div", 1)
        outer, state.blkIndent = state.blkIndent, state.sCount[line] + 4
        state.md.block.tokenize(state, line + 1, end_line)
        state.blkIndent = outer
        state.push("block_close", "div", -1)
    elif not match["kind"]:
        state.push("block_close", "hr", 0)
    return True


def _in_sections(tokens: list["Token"]) -> list["Token"]:
    """After a labelled block, the section's heading is given again, so that the label ends."""
    result: list[Token] = []
    heading: list[Token] = []
    is_labelled = has_ended = False
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading, is_labelled, has_ended = tokens[index : index + 3], False, False
        elif token.type == "label_open" and token.tag == "h6":
            is_labelled, has_ended = True, False
        elif token.type == "block_close":
            has_ended = is_labelled
        elif has_ended and token.level == 0 and token.nesting >= 0:
            result += heading
            is_labelled = has_ended = False
        result.append(token)
    return result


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
