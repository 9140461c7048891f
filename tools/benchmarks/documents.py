"""What reading a saved page costs, and how well an answer's text shows its place."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import run_command
from nq.data.documents.document import Document, shown_tag
from nq.data.example import Example
from nq.data.readers.finding import Finder

_PARAGRAPH = "<p>The <b>mill</b> was built in 1850 by the parish, and it ground rye for years.</p>"
_DEEP = "<div>" * 1990 + "a" + "</div>" * 1990


def reading(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """The whole command, on generated pages that grow fourfold, and then pass a limit."""
    cases = {
        "one paragraph": (_PARAGRAPH, 1),
        **{f"{count:,} paragraphs": (_PARAGRAPH, count) for count in (12_500, 50_000)},
        **{f"{count} times 1,990 levels": (_DEEP, count) for count in (60, 240)},
        "100,000 levels, refused": ("<div>", 100_000),
        "100 MB, refused": (_PARAGRAPH, 1_200_000),
    }
    for name, (html, count) in cases.items():
        with (path := scratch / "page.html").open("w") as file:
            file.writelines(html for _ in range(count))
        flags = ("--show_page", f"--page={path}")
        seconds, memory = run_command("ask", *flags, fails="refused" in name)
        yield f"{name}, {path.stat().st_size / 1e6:.1f} MB: {seconds:.1f} s, {memory} MiB"


def finding(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Of the short answers that occur several times: how often is an annotator's place chosen?"""
    ambiguous = by_question = by_order = 0
    for page in (page for page in pages if len(page.label.shorts) == 1):
        shown = [shown_tag(word) or f" {word}" for word in page.words]
        document = Document([word or " " for word in page.words], shown, page.candidates)
        found = Finder(document).places(document.text(page.label.shorts[0]), page.question)
        if len(spans := [place.span for place in found]) > 1:
            gold = {span for label in page.annotations or () for span in label.shorts}
            ambiguous += 1
            by_question += spans[0] in gold
            by_order += min(spans) in gold
    yield (
        f"{ambiguous:,} ambiguous answers: the question chooses the annotated place for"
        f" {by_question / ambiguous:.0%}, and the first place is it for {by_order / ambiguous:.0%}"
    )
