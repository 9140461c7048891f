"""reStructuredText to a Document. Sphinx's roles and directives keep their text."""

import collections
import re
from collections.abc import Sequence
from typing import Any

from docutils import core, nodes
from docutils.parsers import rst
from docutils.parsers.rst import directives, roles
from docutils.parsers.rst.languages import en
from docutils.writers import html5_polyglot

from nq.data.documents import limits
from nq.data.documents.document import Document
from nq.data.documents.html import from_html
from nq.system.errors import NqError

_LONGEST_LINE = 10_000  # docutils's own limit, which also bounds what substitutions add
_SILENT, _ERROR = 5, 3  # levels of docutils's messages
_SETTINGS = {
    "_disable_config": True,  # or a docutils.conf could undo the next two
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "stylesheet_path": [],
    "report_level": _SILENT,
    "halt_level": _SILENT,
    "warning_stream": False,
    "traceback": True,  # or docutils exits
    "doctitle_xform": False,
    "docinfo_xform": False,
    "initial_header_level": 1,
    "syntax_highlight": "none",
    "strip_comments": True,
    "line_length_limit": _LONGEST_LINE,
}
_DIRECTIVE = re.compile(r"\.\. +(?:\|[^|\n]+\| +)?(\w[\w.:+-]{0,50}?) ?::")
_ROLE = re.compile(r":(\w[\w.:+-]{0,50}):`|`:(\w[\w.:+-]{0,50}):")
_UNSEEN = re.compile(
    "include|literalinclude|raw|contents|toctree|index|meta|header|footer|sectnum|tabularcolumns"
    r"|highlight|default-\w+|(py:)?(current)?module|program|\w+author|test(setup|cleanup)|graphviz"
)
_LISTING = re.compile("code|code-block|sourcecode|doctest|testcode|testoutput|productionlist|math")
_WRAPPER = re.compile("only|ifconfig|rst-class|cssclass|code|code-block|sourcecode|doctest")
_ANY_OPTIONS = collections.defaultdict(lambda: directives.unchanged, name=directives.unchanged)
_LEADS = {
    "versionadded": "New in version ",
    "versionchanged": "Changed in version ",
    "deprecated": "Deprecated since version ",
    "deprecated-removed": "Deprecated since, and removed in, versions ",
    "versionremoved": "Removed in version ",
}


def from_rst(text: str) -> Document:
    limits.check(len(text), limits.RST_CHARACTERS, "characters")
    limits.check(max(map(len, text.splitlines()), default=0), _LONGEST_LINE, "characters in a line")
    text = re.sub(r"(?<=\S)\u00a0", " ", text)  # Markup may start only after a plain space.
    # docutils has no hook for an unknown name, only these tables, which the process shares.
    for name in set(_DIRECTIVE.findall(text.lower())):
        is_ours = name == "class" or _UNSEEN.fullmatch(name) or _LISTING.fullmatch(name)
        if is_ours or name not in en.directives:
            directives.register_directive(name, _AnyDirective)
    for name in set(map("".join, _ROLE.findall(text.lower()))):
        if name in ("math", "pep", "rfc") or name not in en.roles:
            roles.register_local_role(name, _any_role)
    writer = html5_polyglot.Writer()
    writer.translator_class = _Translator
    try:
        parts = core.publish_parts(
            text, parser=_Parser(), writer=writer, settings_overrides=_SETTINGS
        )
    except RecursionError:
        raise NqError("has lists or quotations that are nested too deeply") from None
    return from_html(parts["body"])


class _Parser(rst.Parser):
    def parse(self, inputstring: str, document: nodes.document) -> None:
        """A block with an error, such as a crooked table, stays as it was typed."""
        super().parse(inputstring, document)
        for message in list(document.findall(nodes.system_message)):
            if message["level"] >= _ERROR:
                typed = list(message.findall(nodes.literal_block))
                message.parent.replace(message, typed)


class _AnyDirective(rst.Directive):
    optional_arguments = 1
    final_argument_whitespace = has_content = True
    option_spec = _ANY_OPTIONS

    def run(self) -> Sequence[nodes.Node]:
        name, argument = self.name.lower(), "".join(self.arguments)
        if _UNSEEN.fullmatch(name):
            return []
        if _WRAPPER.fullmatch(name):  # Its first line names a language or a condition.
            argument = argument.partition("\n")[2]
        if _LISTING.fullmatch(name):
            return [nodes.literal_block(text="\n".join([argument, *self.content]))]
        if name in _LEADS:
            argument = _LEADS[name] + argument.replace("\n", ": ", 1)
        lead, _ = self.state.inline_text(argument, self.lineno)
        block = nodes.container("", nodes.paragraph("", "", *lead))
        self.state.nested_parse(self.content, self.content_offset, block)
        return [block]


def _any_role(name: str, raw: str, text: str, *_: Any, **__: Any) -> tuple[list, list]:
    """As Sphinx shows `title <target>`, `~module.name` and `!name`."""
    if name == "math":
        return [nodes.Text(raw.split("`")[1])], []
    title = re.sub(r"(?<=\S)\s+<[^<>]*>$|^~[\w.]*\.|^[~!](?=[\w.])", "", text)
    is_number = name in ("pep", "rfc") and title == text
    return [nodes.Text(f"{name.upper()} {text}" if is_number else title)], []


class _Translator(html5_polyglot.HTMLTranslator):
    def visit_image(self, node: nodes.image) -> None:
        """docutils's own would read a picture that is to be embedded."""
        self.body.append(f'<img alt="{self.attval(node.get("alt", ""))}">')
        raise nodes.SkipNode

    def visit_paragraph(self, node: nodes.paragraph) -> None:
        """A cell or an item of one paragraph is just its text."""
        is_in_part = isinstance(node.parent, (nodes.entry, nodes.list_item))
        if is_in_part and len(node.parent) == 1:
            raise nodes.SkipDeparture
        super().visit_paragraph(node)
