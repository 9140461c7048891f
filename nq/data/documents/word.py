"""A Word document (DOCX) to a Document. Its XML is first put in terms that mammoth knows."""

import collections
import io
import re
import string
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mammoth

from nq.data.documents import limits
from nq.data.documents.document import Document
from nq.data.documents.html import from_html
from nq.data.documents.html_lists import roman
from nq.data.documents.opening import DAMAGE_ERRORS
from nq.system.errors import NqError

_NAMESPACE = b"http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/wordprocessingml/main"
_W = f"{{{_NAMESPACE.decode()}}}"
_TEXT_PART = re.compile(r"word/(document|footnotes|endnotes)\d*\.xml")
_DEFINITIONS = re.compile(r"word/(styles|numbering)\d*\.xml")
# mammoth has no error of its own, and fails wherever a part is not as it expects.
_MALFORMED = (SyntaxError, LookupError, ValueError, TypeError, AttributeError, RuntimeError)

_LEVELS = range(9)
_UNMARKED = "[style='list-style: none']"  # Word's own numbers, as 4.2 or (b), are in the text.
_STYLE_MAP = "\n".join(
    [
        "p.HeaderCell => p.header:fresh",
        "br[type='page'] => br",
        "br[type='column'] => br",
        *(
            f"p.{kind}{level} => {f'ul|ol{_UNMARKED} > li > ' * level}{kind}{_UNMARKED} > li:fresh"
            for kind in ("ul", "ol")
            for level in _LEVELS
        ),
    ]
)
_LONE_PARAGRAPH = re.compile(r'<(t[dh])([^>]*)><p( class="header")?>((?:(?!</p>).)*)</p></\1>')
_CONTENTS_STYLE = re.compile(r"(toc|contents) ?(\d|heading)|table of figures")
_HEADING_STYLE = re.compile(r"title|heading ?(\d)")
_CLAUSE = re.compile(r".{200}|.{40,}[.;]$")  # Contracts give whole clauses a heading's style.
_MOST_BASES = 20  # of a style, since they may go round in a circle

_LEFT_OUT = ("del", "moveFrom", "rt", "pPr", "rPr", "tblPr", "bookmarkStart", "commentReference")
_WRAPPERS = ("fldSimple", "hyperlink", "ruby", "rubyBase", "bdo", "dir", "oMathPara")
_CHARACTERS = {"cr": " ", "ptab": " ", "noBreakHyphen": "-"}
# The parts of a formula in the order of reading, each with the sign before it
_OPERANDS = {
    "f": {"num": " ", "den": "/"},
    "rad": {"deg": "", "e": "√"},
    **{name: {"e": "", "sub": "_", "sup": "^"} for name in ("sSub", "sSup", "sSubSup")},
    "nary": {"sub": "_", "sup": "^", "e": " "},
    "func": {"fName": " ", "e": " "},
    "limLow": {"e": "", "lim": "_"},
}
_BETWEEN = {"d": ", ", "m": "; ", "mr": " ", "eqArr": "; "}


def from_word(content: bytes) -> Document:
    try:
        html = mammoth.convert_to_html(
            _simplified(zipfile.ZipFile(io.BytesIO(content))),
            style_map=_STYLE_MAP,
            include_embedded_style_map=False,
            external_file_access=False,
            convert_image=mammoth.images.img_element(lambda picture: {}),  # only its `alt`
        ).value
    except (*DAMAGE_ERRORS, *_MALFORMED) as error:
        raise NqError(f"is a damaged Word document ({error})", "save it again") from None
    return from_html(_LONE_PARAGRAPH.sub(_plain_cell, html).replace(">↑</a>", "></a>"))


def _plain_cell(cell: re.Match) -> str:
    """Word puts a paragraph in every cell."""
    name = "th" if cell[3] else cell[1]
    return f"<{name}{cell[2]}>{cell[4]}</{name}>"


def _simplified(archive: zipfile.ZipFile) -> io.BytesIO:
    """A copy with only the parts that the text needs, and so with no picture."""
    parts = {
        name: archive.read(name).replace(_STRICT_NAMESPACE, _NAMESPACE)
        for name in archive.namelist()
        if _TEXT_PART.fullmatch(name) or _DEFINITIONS.fullmatch(name) or name.endswith(".rels")
    }
    limits.check(sum(xml.count(b"<") for xml in parts.values()), limits.WORD_TAGS, "XML tags")
    if any(b"<!DOCTYPE" in xml for xml in parts.values()):  # Entities could evade the limits.
        raise ValueError("its XML has a DOCTYPE")
    definitions = [parts.pop(name) for name in list(parts) if _DEFINITIONS.fullmatch(name)]
    simplifier = _Simplifier([part for xml in definitions for part in ElementTree.XML(xml)])
    with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for name, xml in parts.items():
            if _TEXT_PART.fullmatch(name):
                xml = ElementTree.tostring(next(simplifier.simplify(ElementTree.XML(xml))))
            copy.writestr(name, xml)
    return file


class _Simplifier:
    """mammoth drops formulas, fields and numbers in silence, and follows no style to its base."""

    def __init__(self, definitions: list[Element]) -> None:
        def by_id(name: str, key: str) -> dict[str | None, Element]:
            return {part.get(_W + key): part for part in definitions if part.tag == _W + name}

        self._styles = by_id("style", "styleId")
        self._lists = by_id("num", "numId")
        self._schemes = by_id("abstractNum", "abstractNumId")
        self._counts: dict[Element, dict[int, int]] = collections.defaultdict(dict)  # by level
        self._restarted: set[Element] = set()

    def simplify(self, element: Element) -> Iterator[Element]:
        """What stands in the element's place."""
        name = _name(element)
        if name == "altChunk":
            raise NqError("is a Word document with a part in another format", "save it in Word")
        if name == "p":
            yield from self._paragraph(element)
        elif name == "r":
            yield from self._run(element)
        elif name == "AlternateContent":  # one thing, for several versions of Word
            yield from self._children(element[-1])
        elif name in _WRAPPERS:
            yield from self._children(element)
        elif name in _CHARACTERS:
            yield _text(_CHARACTERS[name])
        elif name == "oMath":
            yield _text(_formula(element))
        elif name == "object" and any("Equation" in part.get("ProgID", "") for part in element):
            yield _text("[formula]")  # The old equation editor's are pictures.
        elif name in ("drawing", "pict") and (boxes := list(_text_boxes(element))):
            yield _element("pict", *(block for box in boxes for block in self._children(box)))
        elif name == "trPr":  # mammoth takes a header's mark for set, whatever its value.
            yield _element(name, *(part for part in element if _is_on([element], _name(part))))
            if _is_on([element], "gridBefore"):
                skipped = _value([element], "gridBefore")
                yield _element("tc", _element("tcPr", _element("gridSpan", value=skipped)))
        elif name not in _LEFT_OUT:
            element[:] = self._children(element)
            yield element

    def _children(self, element: Element) -> list[Element]:
        return [simple for child in element for simple in self.simplify(child)]

    def _with_styles(self, element: Element, style_id: str | None) -> list[Element]:
        """The element, its style, and those that this is based on."""
        chain = [element]
        while style_id in self._styles and len(chain) < _MOST_BASES:
            chain.append(self._styles[style_id])
            style_id = _value(chain[-1:], "basedOn")
        return chain

    def _run(self, run: Element) -> Iterator[Element]:
        chain = self._with_styles(run, _value([run], "rPr/rStyle"))
        marks = []
        if _is_on(chain, "rPr/strike") or _is_on(chain, "rPr/dstrike"):
            marks.append(_element("strike"))
        if alignment := _value(chain, "rPr/vertAlign"):
            marks.append(_element("vertAlign", value=alignment))
        if any(_name(part).endswith("noteReference") for part in run):  # mammoth raises it.
            marks = []
        if not _is_on(chain, "rPr/vanish"):
            children = self._children(run)
            yield from [_element("r", _element("rPr", *marks), *children)] if marks else children

    def _paragraph(self, paragraph: Element) -> Iterator[Element]:
        style_id = _value([paragraph], "pPr/pStyle")
        chain = self._with_styles(paragraph, style_id)
        name = (_value(chain[1:2], "name") or style_id or "").lower()
        if _CONTENTS_STYLE.fullmatch(name):
            return
        frame = paragraph.find(f"{_W}pPr/{_W}framePr[@{_W}dropCap]")
        is_initial = frame is not None and frame.get(_W + "dropCap") != "none"
        if is_initial or _is_on([paragraph], "pPr/rPr/del"):  # It runs on into the next one.
            properties = _element("pPr", _element("rPr", _element("del")))
            yield _element("p", properties, *self._children(paragraph))
            return
        item_level, label = self._item(chain)
        children = self._children(paragraph)
        named = _HEADING_STYLE.fullmatch(name)
        rank = int(named[1] or 1) if named else int(_value(chain, "pPr/outlineLvl") or 9) + 1
        text = "".join(part for child in children for part in child.itertext()).strip()
        if rank - 1 in _LEVELS and not _CLAUSE.match(text):
            style = f"Heading{min(rank, 6)}"
        elif item_level is not None:
            style = f"{'ol' if label else 'ul'}{item_level}"
        else:
            style = "HeaderCell" if name == "table heading" else "Normal"
        if label and text:
            children.insert(0, _text(f"{label} "))
        yield _element("p", _element("pPr", _element("pStyle", value=style)), *children)

    def _item(self, chain: list[Element]) -> tuple[int | None, str]:
        """A paragraph's level in a list, and its number as Word shows it."""
        numbering = self._lists.get(_value(chain, "pPr/numPr/numId"))
        if numbering is None or (scheme := self._scheme(numbering)) is None:
            return None, ""
        if (level := int(_value(chain, "pPr/numPr/ilvl") or 0)) not in _LEVELS:
            return None, ""
        counts = self._counts[scheme]  # Lists of one scheme count on, unless one restarts.
        for restart in numbering.findall(f"{_W}lvlOverride[{_W}startOverride]"):
            if restart not in self._restarted and restart.get(_W + "ilvl") == str(level):
                self._restarted.add(restart)
                counts[level] = int(_value([restart], "startOverride") or 1) - 1

        def rules(level: int) -> list[Element]:
            path = f".//{_W}lvl[@{_W}ilvl='{level}']"
            return numbering.findall(path) + scheme.findall(path)

        def count(level: int, step: int) -> int:
            start = int(_value(rules(level), "start") or 0)
            counts[level] = counts[level] + step if level in counts else start
            return counts[level]

        def number(place: re.Match) -> str:
            kind = None if _is_on(own, "isLgl") else _value(rules(int(place[1]) - 1), "numFmt")
            return _numeral(count(int(place[1]) - 1, 0), kind or "")

        count(level, 1)
        for deeper in _LEVELS[level + 1 :]:
            counts.pop(deeper, None)
        if _value(own := rules(level), "numFmt") == "bullet":
            return level, ""
        return level, re.sub(r"%([1-9])", number, (_value(own, "lvlText") or "")[:100])

    def _scheme(self, numbering: Element) -> Element | None:
        """A list's style may stand between it and its scheme."""
        scheme = self._schemes.get(_value([numbering], "abstractNumId"))
        if scheme is not None and (link := _value([scheme], "numStyleLink")):
            linked = self._lists.get(_value(self._with_styles(scheme, link), "pPr/numPr/numId"))
            return None if linked is None else self._schemes.get(_value([linked], "abstractNumId"))
        return scheme


def _numeral(number: int, kind: str) -> str:
    text = "" if kind == "none" else str(number).zfill(2 if kind == "decimalZero" else 1)
    if kind.endswith("Letter") and 0 < number < 100:
        text = string.ascii_lowercase[(number - 1) % 26] * ((number + 25) // 26)
    elif kind.endswith("Roman") and 0 < number < 40:
        text = roman(number)
    return text.upper() if kind.startswith("upper") else text


def _formula(element: Element) -> str:
    """On one line, as in (a+b)/2 or x^2."""
    name = _name(element)
    if name == "t" or name in _LEFT_OUT:
        return element.text or "" if name == "t" else ""
    signs = {
        _name(part): "".join(part.attrib.values()) for part in element.findall(f"{{*}}{name}Pr/*")
    }
    parts = [(_name(part), _formula(part)) for part in element if not part.tag.endswith("Pr")]
    if name not in _OPERANDS:
        text = _BETWEEN.get(name, "").join(operand for _, operand in parts)
        return signs.get("begChr", "(") + text + signs.get("endChr", ")") if name == "d" else text
    text = signs.get("chr", "∫") if name == "nary" else ""
    for role, sign in _OPERANDS[name].items():
        if operand := dict(parts).get(role, "").strip():
            is_whole = re.fullmatch(r"[\d.]+|[^\W\d]+|.|\([^()]*\)", operand)
            text += sign + (operand if is_whole else f"({operand})")
    return text


def _text_boxes(element: Element) -> Iterator[Element]:
    for child in element:
        yield from [child] if _name(child) == "txbxContent" else _text_boxes(child)


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _value(chain: list[Element], path: str) -> str | None:
    """Of the first element that sets it. A setting with no value is a switch that is on."""
    for element in chain:
        found: Element | None = element
        for name in path.split("/"):
            found = None if found is None else found.find(_W + name)
        if found is not None:
            return found.get(_W + "val", "1")
    return None


def _is_on(chain: list[Element], path: str) -> bool:
    return _value(chain, path) not in (None, "0", "false", "off")


def _element(name: str, *children: Element, value: str | None = None) -> Element:
    element = Element(_W + name, {_W + "val": value} if value else {})
    element.extend(children)
    return element


def _text(text: str) -> Element:
    element = _element("t")
    element.text = text
    return element
