"""Measures how much of real pages' visible main text reaches a candidate.

python tools/page_coverage.py FOLDER...

Chromium says what is visible, with the pages' own style sheets, no scripts and no network. The main
text is that of <main>, or else of <body>, without <nav> and its ARIA role. Words are compared as
multisets. A heading is read, but is no candidate, so the share is given without and with headings.
"""

import collections
import random
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import regex
from absl import app, flags
from playwright.sync_api import Page, sync_playwright

from nq.data.documents.saved_page import read_page
from nq.system import console
from nq.system.errors import NqError

PAGES = flags.DEFINE_integer("pages", 250, "At most so many of each folder, drawn at random.")
SEED = flags.DEFINE_integer("seed", 0, "For the draw.")
_WORST = 3
_OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
# Digits stand apart, since a browser's text runs an exponent or an index into its word.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\d]|[\p{Alphabetic}\p{M}]+")
_VISIBLE = """() => {
  // A browser may put off laying out what is far down the page.
  document.querySelectorAll("*").forEach((node) => { node.style.contentVisibility = "visible"; });
  const main = document.querySelector("main, [role=main]") ?? document.body;
  const hide = (selector) => main.querySelectorAll(selector).forEach(
    (node) => node.style.setProperty("display", "none", "important"));
  hide("nav, [role=navigation]");
  const withHeadings = main.innerText;
  hide("h1, h2, h3, h4, h5, h6");
  return [main.innerText, withHeadings];
}"""


def words(text: str) -> collections.Counter[str]:
    return collections.Counter(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def measure(browser: Page, path: Path) -> tuple[int, int, int]:
    """The words that reach a candidate; those visible; and those with the headings'."""
    browser.goto(path.resolve().as_uri())
    visible, with_headings = map(words, browser.evaluate(_VISIBLE))
    try:
        document = read_page(str(path))
    except NqError:
        return 0, visible.total(), with_headings.total()
    spans = map(document.candidates.span, np.flatnonzero(document.candidates.top_level).tolist())
    read = words("\n".join(map(document.text, spans)))
    return (visible & read).total(), visible.total(), with_headings.total()


def row(name: str, counts: list[tuple[int, int, int]]) -> list:
    reached, visible, with_headings = np.array(counts).T
    shares = (reached.sum() / visible.sum(), reached.sum() / with_headings.sum())
    whole = np.mean(reached >= 0.99 * visible)
    return [name, len(counts), int(visible.sum()), *(f"{share:.2%}" for share in (*shares, whole))]


def main(arguments: list[str]) -> None:
    rows: list[list] = []
    everything: list[tuple[int, int, int]] = []
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        chromium = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        context = chromium.new_context(java_script_enabled=False, offline=True)
        for folder in map(Path, arguments[1:]):
            paths = [path for path in sorted(folder.rglob("*.html")) if path.is_file()]
            # A page that forwards the browser shows another page's text.
            paths = [path for path in paths if b'equiv="refresh"' not in path.read_bytes().lower()]
            paths = random.Random(SEED.value).sample(paths, min(len(paths), PAGES.value))
            with context.new_page() as browser:
                counts = {path: measure(browser, path) for path in paths}
            for path in sorted(counts, key=lambda key: counts[key][0] - counts[key][1])[:_WORST]:
                console.say(f"{path}: {counts[path][0]:,} of {counts[path][1]:,} words")
            rows.append(row(folder.name, list(counts.values())))
            everything += counts.values()
    headers = ["", "pages", "words", "reached", "with headings", "pages at 99%"]
    console.say(console.table([*rows, row("all", everything)], headers))


if __name__ == "__main__":
    app.run(main)
