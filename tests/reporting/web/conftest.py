"""A real browser, with no network."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.builders import command
from tests.reporting.cases import write_inputs

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield (started := playwright.chromium.launch(executable_path=program, args=OFFLINE))
        started.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens an address in a new tab. Any message, dialog or request for more fails the test."""
    trouble, tabs = [], []

    def opened(address, width=1280, height=800, until="#count b"):
        tabs.append(tab := browser.new_page(viewport={"width": width, "height": height}))
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda happened: trouble.append(happened))
        own = {f"{tmp_path.as_uri()}/{name}.html" for name in ("report", "other")}
        tab.on("request", lambda sent: sent.url.partition("#")[0] in own or trouble.append(sent))
        tab.goto(address)
        tab.wait_for_selector(until)
        return tab

    yield opened
    for tab in tabs:
        tab.close()
    assert not trouble


@pytest.fixture
def report(tmp_path):
    """Writes the report of some cases, or of files, and gives its address."""

    def written(cases=(), pair=False, **flags):
        if cases:
            gold, first, second = write_inputs(tmp_path, cases)
            flags = {"gold": gold, "evidence": first, "compare_to": [second] * pair} | flags
        command("report", output=tmp_path / "report.html", **flags)
        return (tmp_path / "report.html").as_uri()

    return written
