import pytest

from nq.data.documents.rst import from_rst
from nq.data.documents.saved_page import from_html, read_page
from nq.system.errors import NqError

FARES = """Ferry
=====

Fares
-----

The `council <https://example.org>`_ sets them. [#]_

======  ===  =====
Who     Day  Night
======  ===  =====
Adult   6    8
======  ===  =====

- Pay on board.

.. [#] Since 1990.
"""


@pytest.mark.parametrize("name", ["fares.rst", "fares.rst.txt"])
def test_it_reads_as_the_same_page_in_html(name, tmp_path):
    (tmp_path / name).write_text(FARES)
    html = from_html(
        "<h1>Ferry</h1><h2>Fares</h2><p>The council sets them.</p><table><tr><th>Who<th>Day"
        "<th>Night<tr><td>Adult<td>6<td>8</table><ul><li>Pay on board.</ul>"
    )
    words = read_page(str(tmp_path / name)).words
    assert words[: len(html.words)] == html.words
    assert words[-5:] == ["<P>", "Since", "1990", ".", "</P>"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (":py:func:`~mill.grind` or :ref:`the wheel <wheel>`", "grind or the wheel"),
        (r":pep:`8`, :math:`\pi r^2`, 10\ :sup:`6`", r"PEP 8, \pi r^2, 10⁶"),
        (".. class:: Mill(*stones)\n   :no-index:\n\n   It *turns*.", "Mill(*stones)\n\nIt turns."),
        (".. versionchanged:: 2.1\n   It stops.", "Changed in version 2.1: It stops."),
        (".. code-block:: sh\n   :caption: Run\n\n   grind *.rye", "grind *.rye"),
        (".. only:: html\n\n   Shown.\n\n.. toctree::\n\n   wheel\n\n.. a comment", "Shown."),
        (
            ".. |n| replace:: four\n\nIt has |n| sails and `no end.",
            "It has four sails and `no end.",
        ),
        ("Four\u00a0*sails*", "Four sails"),
        ("Sails\n====\n\nFour.", "# Sails\n\nFour."),
        ("==  ==\nsails  4\n==  ==", "== == sails 4 == =="),
    ],
)
def test_sphinx_markup_and_mistakes_keep_their_text_in_silence(text, expected, capfd):
    assert str(from_rst(text)) == expected
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "directive",
    [
        "include:: other.svg",
        "literalinclude:: other.svg",
        "raw:: html\n   :file: other.svg",
        "raw:: html\n\n   <p>Private</p>",
        "csv-table::\n   :file: other.svg",
        "csv-table::\n   :url: {url}",
        "image:: other.svg\n   :loading: embed",
    ],
)
def test_no_other_file_is_read(directive, tmp_path, monkeypatch):
    (other := tmp_path / "other.svg").write_text("<p>Private</p>")
    (tmp_path / "docutils.conf").write_text("[general]\nfile_insertion_enabled: 1\nraw_enabled: 1")
    monkeypatch.chdir(tmp_path)
    assert str(from_rst(f"Open.\n\n.. {directive.format(url=other.as_uri())}")) == "Open."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a" * 10_001, "10,001 characters in a line"),
        ("a\n" * 1_000_001, "2,000,002 characters"),
        ("- " * 2000 + "a", "nested too deeply"),
    ],
    ids=["line", "characters", "nesting"],
)
def test_past_a_limit_it_is_refused(text, message):
    with pytest.raises(NqError, match=message):
        from_rst(text)
