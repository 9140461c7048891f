"""A PDF to a Document: its lines become paragraphs, headings and lists, across the pages."""

import collections
import dataclasses
import itertools
import re
import statistics
from collections.abc import Container, Iterator

from nq.data.documents import limits
from nq.data.documents.document import Document, DocumentBuilder
from nq.data.documents.lines import join_lines, vocabulary_of
from nq.data.documents.pdf_layout import (
    BULLET,
    CAPTION,
    NUMBERING,
    Block,
    in_reading_order,
    level_rows,
    merged,
    with_ruled_tables,
)
from nq.data.documents.pdf_pages import Page, read_pages
from nq.system import console
from nq.system.errors import NqError

_BULLET = re.compile(rf"{BULLET}\s+")
_ITEM = re.compile(rf"({BULLET}|{NUMBERING})\s+")
_ENDS_SENTENCE = re.compile(r"[.!?:\u3002][\"')\u201d\u2019 ⁰¹²³⁴⁵⁶⁷⁸⁹]*$")
_FIGURES = re.compile(r"\d\W* \W*\d[^a-zA-Z ]*(?<![.,;])$")
_PAGE_NUMBER = re.compile(
    r"[-\u2013 ]*(page )?(\d{1,4}|[ivx]{1,6})( ?(/|of) ?\d+)?[-\u2013 ]*", re.I
)
_RAISED = re.compile(r"(?<=\w)[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_UNRAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u06ff\ufb50-\ufdff\ufe70-\ufefc]{3}")
_LOOK_BACK = 20  # passages, for the paragraph that a line goes on with
_OCR = "ocrmypdf --force-ocr makes a copy with text"


@dataclasses.dataclass
class _Passage:
    """The lines of a paragraph or the parts of a table, each with its page."""

    blocks: list[Block]
    pages: list[int]


def from_pdf(content: bytes) -> Document:
    pages = read_pages(content, limits.DOCUMENT_BYTES, limits.CHARACTERS)
    _check_text(pages)
    for page in pages:
        _part_footnote_marks(page)
    texts = (phrase.text for page in pages for phrase in page.phrases)
    vocabulary = vocabulary_of("\n".join(texts))
    unordered = _without_margins(pages, list(map(with_ruled_tables, pages)))
    ordered = [
        list(in_reading_order(blocks, page.across))
        for page, blocks in zip(pages, unordered, strict=True)
    ]
    return _Writer(vocabulary).write(_passages(ordered), len(pages))


def _check_text(pages: list[Page]) -> None:
    sizes = [sum(len(phrase.text) for phrase in page.phrases) for page in pages]
    if all(page.is_scan or not size for page, size in zip(pages, sizes, strict=True)):
        raise NqError("is a PDF with no text, such as a scan", _OCR)
    if sum(page.unmapped for page in pages) > sum(sizes) / 2:
        raise NqError("is a PDF whose fonts do not say which letters they show", _OCR)
    doubts = collections.defaultdict(list)
    for number, (page, size) in enumerate(zip(pages, sizes, strict=True), 1):
        if page.is_scan:
            doubts[f"a scan or a picture, which is not read; {_OCR}"].append(number)
        if page.unmapped > max(10, size / 20):
            doubts[f"a font that does not say which letters it shows; {_OCR}"].append(number)
        if page.has_fields:
            doubts["a form's fields, which are not read; print it to a new PDF"].append(number)
        if any(_RIGHT_TO_LEFT.search(phrase.text) for phrase in page.phrases):
            doubts["text from right to left, which may be read out of order"].append(number)
    for doubt, numbers in doubts.items():
        others = f" (and {len(numbers) - 1:,} more)" if numbers[1:] else ""
        console.notice(f"the PDF's page {numbers[0]}{others} holds {doubt}")


def _part_footnote_marks(page: Page) -> None:
    """A raised number is an exponent, unless it also starts a note further down."""
    notes = {}  # the lowest line that each number starts
    for phrase in page.phrases:
        if number := re.match(r"[⁰¹²³⁴⁵⁶⁷⁸⁹]+|\d+(?!\S)", phrase.text):
            notes[number[0].translate(_UNRAISED)] = phrase
    for phrase in page.phrases:
        for mark in reversed(list(_RAISED.finditer(phrase.text))):
            note = notes.get(mark[0].translate(_UNRAISED))
            if note and note.baseline > phrase.baseline and note.size < phrase.size:
                phrase.text = f"{phrase.text[: mark.start()]} {phrase.text[mark.start() :]}"


def _body_size(blocks: Iterator[Block]) -> float:
    sizes: collections.Counter[float] = collections.Counter()
    for block in blocks:
        sizes[block.size] += 1 if block.rows else len(block.text)
    return max(sizes, key=sizes.__getitem__, default=0)


def _without_margins(pages: list[Page], blocks: list[list[Block]]) -> list[list[Block]]:
    """Running heads and feet stand where no other text does, and repeat or count the pages."""
    body = _body_size(itertools.chain(*blocks))
    heights = collections.defaultdict(list)  # by the step from the page's edge
    used: collections.Counter[int] = collections.Counter()
    dropped: set[int] = set()
    for number, page in enumerate(pages):
        rows = level_rows(blocks[number])
        for edge, inward in ((page.top, rows), (page.bottom, rows[::-1])):
            count = _margin_rows(inward[:4], edge, page.bottom - page.top, body)
            for index, row in enumerate(inward[:4]):
                line = merged(row)
                height = round((line.baseline - edge) / 3)
                if index >= count:
                    used.update(range(height - 1, height + 2))
                    continue
                words = re.findall(r"\d{1,5}|[^\W\d]+", line.text)
                counts = {int(word) - number for word in words[:2] + words[-3:] if word.isdecimal()}
                # A page's only line is no sign of a running head, though it may be one.
                heights[height].append((row, {line.text, *counts} if rows[1:] else set()))
                is_at_edge = abs(height) < 10 and line.size < max(9, body)  # as a browser prints it
                if is_at_edge or (not index and _PAGE_NUMBER.fullmatch(line.text)):
                    dropped.update(map(id, row))
    for height, level in heights.items():
        seen = collections.Counter(key for _, keys in level for key in keys)
        repeated = sum(any(seen[key] > 1 for key in keys) for _, keys in level)
        if 5 * repeated > max(len(level), len(pages) / 3) and used[height] <= len(level) / 3:
            dropped.update(id(block) for row, _ in level for block in row)
    return [[block for block in page if id(block) not in dropped] for page in blocks]


def _margin_rows(rows: list[list[Block]], edge: float, height: float, body: float) -> int:
    """How many of the outer rows a gap sets apart from the rest."""
    count = 0
    for number, (row, inner) in enumerate(itertools.zip_longest(rows[:3], rows[1:4]), 1):
        line = merged(row)
        is_far = abs(line.baseline - edge) > height / (5 if edge > line.baseline else 7)
        if (
            is_far
            or line.height > 2 * body
            or line.size > 1.25 * body
            or any(block.rows for block in row)
        ):
            break
        if not inner:
            return count or int(number == 1)
        other = merged(inner)
        gap = max(other.top - line.bottom, line.top - other.bottom)
        if gap > line.size * (2 if len(inner) >= len(row) > 1 else 1):
            count = number
    return count


def _passages(pages: list[list[Block]]) -> list[_Passage]:
    pitches = collections.defaultdict(list)
    for last, line in itertools.pairwise(itertools.chain(*pages)):
        if line.text[:1].islower() and last.room < 3 * last.size and not (last.rows or line.rows):
            pitches[line.size].append(round((line.baseline - last.baseline) / line.size, 1))
    pitch = {size: statistics.mode(found) for size, found in pitches.items()}
    passages: list[_Passage] = []
    for number, blocks in enumerate(pages):
        for block in blocks:
            if passage := _continued(passages, block, number, pitch.get(block.size, 1.3)):
                passage.blocks.append(block)
                passage.pages.append(number)
                passages[-_LOOK_BACK:] = sorted(
                    passages[-_LOOK_BACK:], key=lambda it: it is passage
                )
            else:
                passages.append(_Passage([block], [number]))
    # Footnotes come before the paragraph that runs on past them, so that the pages stay in order.
    return sorted(passages, key=lambda passage: (passage.pages[0], passage.pages[-1]))


def _continued(passages: list[_Passage], block: Block, page: int, pitch: float) -> _Passage | None:
    """Footnotes, tables and captions may stand between a paragraph's columns or pages."""
    for passage in reversed(passages[-_LOOK_BACK:]):
        last, is_next = passage.blocks[-1], passage is passages[-1]
        is_same_page = passage.pages[-1] == page
        if passage.pages[-1] < page - 1:
            break
        if block.rows and last.rows:
            return passage if not is_same_page and _is_same_table(last, block) else None
        is_aside = last.size < 0.95 * block.size
        if block.rows and (is_same_page or not is_aside):
            break
        if not (block.rows or last.rows):
            is_below = is_same_page and block.top > last.top and block.left < last.right
            if is_below and is_next:
                return passage if _goes_on_below(passage.blocks, block, pitch) else None
            if not is_below and _goes_on_elsewhere(passage.blocks, block, is_next):
                return passage
        if not (last.rows or is_aside or CAPTION.match(passage.blocks[0].text)):
            break
    return None


def _is_same_table(first: Block, second: Block) -> bool:
    columns = {sum(cell.columns for cell in table.rows[0]) for table in (first, second)}
    return (
        len(columns) == 1 and 0.8 < (first.right - first.left) / (second.right - second.left) < 1.25
    )


def _is_short(last: Block, line: Block, room: float) -> bool:
    """Whether the next line's first word would have fitted on the last one."""
    word = re.match(r"[^\s\u3000-\u9fff]*.?", line.text)
    return room > last.size + (line.right - line.left) * len(word[0] if word else "") / len(
        line.text
    )


def _goes_on_below(lines: list[Block], line: Block, pitch: float) -> bool:
    last, size = lines[-1], max(lines[-1].size, line.size)
    if line.baseline - last.baseline > (min(2.5, max(1.1, pitch)) + 0.25) * size:
        return False
    if _FIGURES.search(last.text[-100:]) and _FIGURES.search(line.text[-100:]):
        return False  # rows whose cells only a space parts
    is_ended, is_item = _ENDS_SENTENCE.search(last.text), _ITEM.match(lines[0].text)
    edge = max(line.right, *(other.right for other in lines[-5:]))
    is_short = _is_short(last, line, last.room if len(lines) == 1 else edge - last.right)
    if _ITEM.match(line.text) and (is_ended or is_short or (is_item and line.left < last.left + 1)):
        return False
    if abs(line.size - last.size) > 0.1 * size:
        return line.text[0].islower() and not is_short
    if line.is_bold != last.is_bold and (is_short or is_ended) and not line.text[0].islower():
        return False
    shift = (line.left - last.left) / size
    starts_anew = (len(lines) > 1 and abs(shift) > 0.7) or (is_item and shift < 0.3 and is_short)
    return not (is_ended and (is_short or starts_anew) and not line.text[0].islower())


def _goes_on_elsewhere(lines: list[Block], line: Block, is_next: bool) -> bool:
    """In the next column, or on the next page."""
    last = lines[-1]
    if abs(line.size - last.size) > 0.1 * last.size or _ITEM.match(line.text):
        return False
    is_ended = _ENDS_SENTENCE.search(last.text)
    is_full = not _is_short(last, line, last.room) and last.right - last.left > 10 * last.size
    if line.text[0].islower() and not is_ended:
        return is_full or is_next
    is_flush = line.indent < max(0, last.indent) + 0.7 * line.size < 6 * line.size
    is_flush &= line.is_bold == last.is_bold
    is_caption = CAPTION.match(line.text)
    return (
        is_full and is_flush and not is_caption and (not is_ended or (is_next and len(lines) > 1))
    )


class _Writer:
    def __init__(self, vocabulary: Container[str]) -> None:
        self._builder, self._vocabulary, self._page = DocumentBuilder(), vocabulary, -1

    def write(self, passages: list[_Passage], pages: int) -> Document:
        body = _body_size(block for passage in passages for block in passage.blocks)
        tags = [_tag(passage.blocks, body) for passage in passages]
        sizes = [
            passage.blocks[0].size
            for passage, tag in zip(passages, tags, strict=True)
            if tag == "H"
        ]
        levels = {size: min(6, level) for level, size in enumerate(sorted(set(sizes))[::-1], 1)}
        for tag, group in itertools.groupby(zip(tags, passages, strict=True), lambda pair: pair[0]):
            if tag == "Li":
                self._builder.open("Ul")
            for _, passage in group:
                self._turn_to(passage.pages[0])
                self._builder.open(f"H{levels[passage.blocks[0].size]}" if tag == "H" else tag)
                (self._rows if tag == "Table" else self._text)(passage)
                self._builder.close()
            if tag == "Li":
                self._builder.close()
        self._turn_to(pages - 1)
        return self._builder.finish()

    def _turn_to(self, page: int) -> None:
        while self._page < page:
            self._builder.start_page()
            self._page += 1

    def _text(self, passage: _Passage) -> None:
        lines = [line.text for line in passage.blocks]
        if bullet := _BULLET.match(lines[0]):
            lines[0] = lines[0][bullet.end() :]
        text, start = join_lines(lines, self._vocabulary), 0
        for index, (page, following) in enumerate(itertools.pairwise(passage.pages), 1):
            if following != page:  # A word that the page break cuts counts as on the first page.
                end = len(text) - len(join_lines(lines[index:], self._vocabulary))
                end += len(re.split(r"[\s\u3000-\u9fff]", text[end - 1 : end + 99])[0][1:])
                self._builder.add_text(text[start:end])
                self._turn_to(following)
                start = end
        self._builder.add_text(text[start:])

    def _rows(self, passage: _Passage) -> None:
        first = passage.blocks[0]
        for part, page in zip(passage.blocks, passage.pages, strict=True):
            self._turn_to(page)
            pairs = zip(part.rows, [] if part is first else first.rows, strict=False)
            repeated = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
            for row in part.rows[repeated:]:
                self._builder.open("Tr")
                for lines, columns in row:
                    self._builder.open("Td", f'_colspan="{columns}"' if columns > 1 else "")
                    self._builder.add_text(join_lines(lines, self._vocabulary))
                    self._builder.close()
                self._builder.close()


def _tag(lines: list[Block], body: float) -> str:
    first = lines[0]
    if first.rows:
        return "Table"
    is_large = first.size > 1.12 * body
    is_bold = first.size > 0.95 * body and all(line.is_bold for line in lines)
    is_bold &= (
        first.text[0].isalnum()
        and not first.text[0].islower()
        and sum(len(line.text) for line in lines) < 100
    )
    is_brief = len(lines) <= 3 and not lines[-1].text.endswith((".", ",", ";", ":"))
    has_word = re.search(r"[^\W\d]{2}", first.text)
    if (
        is_brief
        and has_word
        and (is_large or is_bold)
        and not (_BULLET.match(first.text) or CAPTION.match(first.text))
    ):
        return "H"
    return "Li" if _ITEM.match(first.text) else "P"
