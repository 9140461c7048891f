"""What a PDF prints, and where: the phrases and the ruled lines of each page, from PDFium.

Lengths are in points, rightwards and downwards as most of the page's text is read.
"""

import bisect
import collections
import contextlib
import ctypes
import dataclasses
import faulthandler
import itertools
import math
import os
import re
import resource
import statistics
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from nq.system import workers
from nq.system.errors import MachineError, NqError

MEMORY_BYTES = 512 << 20
SECONDS, SECONDS_PER_MEGABYTE = 20, 60
SNAP = 3.0  # Rules that are closer are one, as a double border is.
_MOST_SEGMENTS = 20_000  # A page with more holds a drawing, and they rule no table.
_MOST_BULLETS = 100
_PRINT_AGAIN = "print the pages that you need to a new PDF"
_ACCENTS = dict(zip("\u00a8\u00b4\u02c6\u02dc", "\u0308\u0301\u0302\u0303", strict=True))
_Box = tuple[float, float, float, float]  # left, top, right, bottom
_BOLD = re.compile(rb"bold|black|demi|medi$|-medi(?!um)|(cm|sf)(ss)?bx|cmb10", re.IGNORECASE)
_LEADER = re.compile(r"[.\u00b7]{5,}")
_STREAM = re.compile(rb">>\s*stream\r?\n(?=\x78[\x01\x5e\x9c\xda]|\x48\x89|\x68\xde)")
_LOOSE_ACCENT = re.compile("([\u00a8\u00b4\u02c6\u02dc])([aeiouyAEIOU\u0131]|(?<=\u02dc)n)")
_EXPONENT = re.compile(r" ?[-+\u2212]?\d+(, ?\d+)*")
_ENDING = re.compile(r"st|nd|rd|th|er?|re|[oa]|TM|\W.*")  # as in 3rd
_RAISED = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_SPELLINGS = {0x2: "-", 0xFFFE: "-"}  # PDFium's codes for a hyphen at a line's end
_SPELLINGS |= dict(enumerate(["ff", "fi", "fl", "ffi", "ffl", "st", "st"], 0xFB00))


@dataclasses.dataclass(slots=True)
class Phrase:
    """Text on one line, with no wide gap in it."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    is_bold: bool
    order: int  # in which the page draws it

    @property
    def top(self) -> float:
        return self.baseline - 0.7 * self.size


class _Letter(NamedTuple):
    text: str
    left: float
    right: float
    baseline: float
    size: float
    is_bold: bool
    space: str  # before it: "typed", "guessed" by PDFium from a gap, or ""


class Rule(NamedTuple):
    at: float
    start: float
    end: float


class Page(NamedTuple):
    phrases: list[Phrase]
    across: list[Rule]
    down: list[Rule]
    top: float
    bottom: float
    is_scan: bool
    has_fields: bool
    unmapped: int  # characters for which the font names no letter


def read_pages(content: bytes, most_bytes: int, most_characters: int) -> list[Page]:
    """In a process of its own, since PDFium unpacks without a limit, and aborts on a failure."""
    seconds = SECONDS + SECONDS_PER_MEGABYTE * len(content) // 10**6
    try:
        return workers.call_in_subprocess(_pages, content, most_bytes, most_characters, seconds)
    except (MachineError, MemoryError):
        raise NqError(
            f"is a PDF that is damaged, or takes over {MEMORY_BYTES >> 20} MiB or {seconds} seconds"
            " to unpack",
            _PRINT_AGAIN,
        ) from None


def _pages(content: bytes, most_bytes: int, most_characters: int, seconds: int) -> list[Page]:
    import pypdfium2 as pdfium

    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    bounds = {resource.RLIMIT_DATA: MEMORY_BYTES, resource.RLIMIT_CPU: seconds}
    for kind, bound in (bounds | {resource.RLIMIT_CORE: 0}).items():
        with contextlib.suppress(ValueError):  # The user's own limit is lower.
            resource.setrlimit(kind, (bound, bound))
    pages = []
    try:
        pdf = pdfium.PdfDocument(content)
        _check_whole(content, most_bytes, pdfium.raw.FPDF_GetSecurityHandlerRevision(pdf) >= 0)
        characters = 0
        for page in pdf:
            text = page.get_textpage()
            if (characters := characters + text.count_chars()) > most_characters:
                raise NqError(f"has over {most_characters:,} characters, which is the limit")
            pages.append(_PageReader(pdfium.raw, page, text).read())
            page.close()
    except (pdfium.PdfiumError, zlib.error, EOFError) as error:
        code = getattr(error, "err_code", None)
        if code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise NqError("is a PDF that needs a password", "save a copy without one") from None
        raise NqError("is a PDF that is cut off or damaged", "download or save it again") from None
    return pages


def _check_whole(content: bytes, most_bytes: int, is_encrypted: bool) -> None:
    """PDFium reads what it can of a damaged file, and says nothing of the rest."""
    if content.rfind(b"%%EOF") < content.rfind(b"endobj"):
        raise EOFError
    for stream in _STREAM.finditer(b"" if is_encrypted else content):
        entries = content[max(0, stream.start() - 1000) : stream.start()].rpartition(b"obj")[2]
        if b"FlateDecode" in entries and not re.search(rb"/Image\b|/EmbeddedFile", entries):
            packed = content[stream.end() : content.find(b"endstream", stream.end())]
            if len(zlib.decompressobj().decompress(packed, most_bytes + 1)) > most_bytes:
                raise NqError(
                    f"has a part that unpacks to over the limit of {most_bytes >> 20} MiB",
                    _PRINT_AGAIN,
                )


class _PageReader:
    """Points are complex numbers, so that one product turns the page upright."""

    def __init__(self, raw: Any, page: Any, text: Any) -> None:
        self._raw, self._page, self._text = raw, page, text.raw
        self._count, self._unmapped = text.count_chars(), 0
        sample = range(0, self._count, self._count // 50 + 1)
        directions = collections.Counter(map(self._direction, filter(self._is_printed, sample)))
        self._upright = max((1, 1j, -1, -1j), key=directions.__getitem__)

    def read(self) -> Page:
        box = left, top, right, bottom = self._box(*self._page.get_bbox())
        across, down, dots = self._shapes()
        phrases = _phrases(list(self._letters(box)), down)
        for phrase in phrases if len(dots) < _MOST_BULLETS else []:
            for x, y in dots:  # Browsers draw their bullets.
                if 0 < phrase.left - x < 1.5 * phrase.size and phrase.top < y < phrase.baseline:
                    phrase.text, phrase.left = f"\u2022 {phrase.text}", x
        is_scan = self._count < 100 and any(
            (x1 - x0) * (y1 - y0) > (right - left) * (bottom - top) / 2
            for x0, y0, x1, y1 in map(_bounds, self._objects(self._raw.FPDF_PAGEOBJ_IMAGE))
        )
        return Page(phrases, across, down, top, bottom, is_scan, self._has_fields(), self._unmapped)

    def _has_fields(self) -> bool:
        raw = self._raw
        notes = (
            raw.FPDFPage_GetAnnot(self._page, index)
            for index in range(raw.FPDFPage_GetAnnotCount(self._page))
        )
        return raw.FPDF_ANNOT_WIDGET in map(raw.FPDFAnnot_GetSubtype, notes)

    def _objects(self, kind: int) -> Iterator[Any]:
        return self._page.get_objects([kind])

    def _box(self, x0: float, y0: float, x1: float, y1: float) -> _Box:
        a, b = complex(x0, y0) / self._upright, complex(x1, y1) / self._upright
        return min(a.real, b.real), -max(a.imag, b.imag), max(a.real, b.real), -min(a.imag, b.imag)

    def _is_printed(self, index: int) -> bool:
        return not self._raw.FPDFText_IsGenerated(self._text, index)

    def _direction(self, index: int) -> complex:
        matrix = self._raw.FS_MATRIX()
        self._raw.FPDFText_GetMatrix(self._text, index, matrix)
        direction = complex(matrix.a, matrix.b) / (math.hypot(matrix.a, matrix.b) or 1)
        return complex(round(direction.real * 2) / 2, round(direction.imag * 2) / 2)

    def _style(self, index: int) -> tuple[float, float, bool, complex]:
        """A letter's baseline, size, weight and direction."""
        raw, x, y = self._raw, ctypes.c_double(), ctypes.c_double()
        matrix, font = raw.FS_MATRIX(), ctypes.create_string_buffer(128)
        raw.FPDFText_GetCharOrigin(self._text, index, x, y)
        raw.FPDFText_GetMatrix(self._text, index, matrix)
        raw.FPDFText_GetFontInfo(self._text, index, font, len(font), None)
        size = abs(raw.FPDFText_GetFontSize(self._text, index)) * math.hypot(matrix.c, matrix.d)
        baseline = -(complex(x.value, y.value) / self._upright).imag
        is_bold = bool(_BOLD.search(font.value))
        return baseline, max(1, round(size, 1)), is_bold, self._direction(index) / self._upright

    def _letters(self, page: _Box) -> Iterator[_Letter]:
        raw, box, space, last_object = self._raw, self._raw.FS_RECTF(), "", None
        for index in range(self._count):
            code = raw.FPDFText_GetUnicode(self._text, index)
            text = _SPELLINGS.get(code) or chr(min(code, sys.maxunicode))
            if text in " \t\u00a0\r\n":
                if self._is_printed(index):
                    space = "typed"
                elif text == " ":
                    space = space or "guessed"
                continue
            if (drawn := bytes(raw.FPDFText_GetTextObject(self._text, index))) != last_object:
                baseline, size, is_bold, direction = self._style(index)
            raw.FPDFText_GetLooseCharBox(self._text, index, box)
            left, top, right, bottom = self._box(box.left, box.bottom, box.right, box.top)
            if direction != 1:  # An upended label stands where it starts.
                baseline, right = bottom, left
            is_on_page = page[0] < right and left < page[2] and page[1] < bottom and top < page[3]
            if is_on_page and direction in (1, 1j, -1, -1j):  # A slanting text is a watermark.
                self._unmapped += raw.FPDFText_HasUnicodeMapError(self._text, index)
                yield _Letter(text, left, right, baseline, size, is_bold, space)
            space, last_object = "", drawn

    def _shapes(self) -> tuple[list[Rule], list[Rule], list[tuple[float, float]]]:
        """The rules across and down, and the dots."""
        across, down, dots = [], [], []
        for boxes, is_round in itertools.islice(self._strokes(), _MOST_SEGMENTS):
            for left, top, right, bottom in boxes:
                width, height = right - left, bottom - top
                if is_round and 2 < width < 7 and abs(width - height) < 1:
                    dots.append((left, (top + bottom) / 2))
                elif height <= SNAP < width:
                    across.append(Rule((top + bottom) / 2, left, right))
                elif width <= SNAP < height:
                    down.append(Rule((left + right) / 2, top, bottom))
        return _joined(across), _joined(down), dots

    def _strokes(self) -> Iterator[tuple[list[_Box], bool]]:
        """A box around each part of a path, and around each straight line if it is stroked."""
        raw, x, y = self._raw, ctypes.c_float(), ctypes.c_float()
        fill, is_stroked = ctypes.c_int(), ctypes.c_int()
        for path in self._objects(raw.FPDF_PAGEOBJ_PATH):
            raw.FPDFPath_GetDrawMode(path, fill, is_stroked)
            matrix, is_round = _on_page(path), False
            parts: list[list[tuple[float, float]]] = []
            for index in range(min(raw.FPDFPath_CountSegments(path), _MOST_SEGMENTS)):
                segment = raw.FPDFPath_GetPathSegment(path, index)
                raw.FPDFPathSegment_GetPoint(segment, x, y)
                kind = raw.FPDFPathSegment_GetType(segment)
                is_round |= kind == raw.FPDF_SEGMENT_BEZIERTO
                if kind == raw.FPDF_SEGMENT_MOVETO or not parts:
                    parts.append([])
                parts[-1].append(matrix.on_point(x.value, y.value))
            for points in parts:
                shapes = itertools.pairwise(points) if is_stroked and not is_round else [points]
                corners = (zip(*shape, strict=True) for shape in shapes)
                yield (
                    [self._box(min(xs), min(ys), max(xs), max(ys)) for xs, ys in corners],
                    is_round,
                )


def _on_page(shape: Any) -> Any:
    """The matrix from its own coordinates to the page's."""
    matrix = shape.get_matrix()
    return matrix.multiply(_on_page(shape.container)) if shape.container else matrix


def _bounds(image: Any) -> _Box:
    return _on_page(image).on_rect(0, 0, 1, 1)


def _joined(rules: Iterable[Rule]) -> list[Rule]:
    """Each cell may draw its own part of a rule."""
    snapped, at = [], -math.inf
    for rule in sorted(rules):
        at = at if rule.at - at <= SNAP else rule.at
        snapped.append(rule._replace(at=at))
    joined: list[Rule] = []
    for rule in sorted(snapped):
        if joined and joined[-1].at == rule.at and rule.start <= joined[-1].end + SNAP:
            joined[-1] = joined[-1]._replace(end=max(rule.end, joined[-1].end))
        else:
            joined.append(rule)
    return joined


def _phrases(letters: list[_Letter], down: list[Rule]) -> list[Phrase]:
    # Where the spaces are typed, even a narrow gap without one lies between two cells.
    spaces = collections.Counter((letter.space, letter.text.islower()) for letter in letters)
    are_typed = spaces["typed", True] + spaces["typed", False] > 10 * spaces["guessed", True]
    groups: list[list[_Letter]] = []
    printed = "".join(letter.text[0] for letter in letters)
    for leader in reversed(list(_LEADER.finditer(printed))):
        del letters[leader.start() : leader.end()]
    for last, letter in zip([None, *letters], letters, strict=False):
        if last is None or _are_apart(last, letter, are_typed, down):
            groups.append([letter._replace(space="")])
        else:
            groups[-1].append(letter)
    phrases = (_phrase(group, order) for order, group in enumerate(groups))
    return [phrase for phrase in phrases if phrase.text]


def _are_apart(last: _Letter, letter: _Letter, are_spaces_typed: bool, down: list[Rule]) -> bool:
    size = max(last.size, letter.size)
    gap = max(letter.left - last.right, last.left - letter.right) / size
    if abs(letter.baseline - last.baseline) > 0.7 * size or gap > 0.9:
        return True
    if gap < 0.1:
        return False
    if letter.size == last.size and abs(letter.baseline - last.baseline) > 0.3 * size:
        return True
    first, end = bisect.bisect(down, (last.right - 1,)), bisect.bisect(down, (letter.left + 1,))
    is_ruled = any(rule.start < letter.baseline - size / 3 < rule.end for rule in down[first:end])
    is_untyped = are_spaces_typed and letter.space != "typed" and not letter.text.islower()
    return is_ruled or (is_untyped and gap > 0.2)


def _is_spaced(last: _Letter, letter: _Letter) -> bool:
    """Ghostscript kerns with spaces of no width. An f or a j may hang over a real one."""
    gap = (letter.left - last.right) / max(last.size, letter.size)
    is_kerned = abs(gap) < 0.04 and last.text not in "ff" and letter.text not in "fj"
    return gap > 0.2 or (bool(letter.space) and not is_kerned)


def _phrase(letters: list[_Letter], order: int) -> Phrase:
    # The line is that of the largest letters, unless they are few. The others may be exponents.
    sizes = collections.Counter(letter.size for letter in letters)
    baseline = max(letters, key=lambda it: (5 * sizes[it.size] >= len(letters), it.size)).baseline
    size = statistics.mode(it.size for it in letters if abs(it.baseline - baseline) < 0.5)
    spelled = [
        letter._replace(text=" " + letter.text) if _is_spaced(last, letter) else letter
        for last, letter in itertools.pairwise(letters[:1] + letters)
    ]

    def shift(letter: _Letter) -> int:
        rise = (baseline - letter.baseline) / size if letter.size < size else 0
        return (rise > 0.2) - (rise < -0.1)

    text, after = "", ""
    for place, group in itertools.groupby(spelled, shift):
        part = "".join(letter.text for letter in group)
        if place > 0 and _EXPONENT.fullmatch(part):
            part = part.translate(_RAISED)
        elif place > 0 and text[-1:].isalnum() and not _ENDING.fullmatch(part):
            part = "^" + part
        meets_number = text[-1:].isdecimal() and part[0].isdecimal()
        text += (" " if meets_number else after) + part
        after = " " if place > 0 and text == part else ""  # the mark that starts a note
    text = _LOOSE_ACCENT.sub(lambda pair: pair[2].replace("\u0131", "i") + _ACCENTS[pair[1]], text)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    left, right = min(letter.left for letter in letters), max(letter.right for letter in letters)
    is_bold = (
        all(letter.is_bold for letter in letters if letter.text.isalpha()) and letters[0].is_bold
    )
    return Phrase(" ".join(text.split()), left, right, baseline, size, is_bold, order)
