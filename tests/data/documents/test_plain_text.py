import pytest

from nq.data.documents.lines import join_lines, vocabulary_of
from nq.data.documents.saved_page import from_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the Conser-\nvation Board", "the Conservation Board"),
        ("slate from Cumber-\nland", "slate from Cumberland"),
        ("a well-\nknown mason", "a well-known mason"),
        ("a Dutch-\nbuilt mill", "a Dutch-built mill"),
        ("the long-\n  term plan", "the long-term plan"),
        ("Anglo-\nSaxon, 1914-\n1918", "Anglo-Saxon, 1914-1918"),
        ("pre-\nand post-war", "pre- and post-war"),
        ("a thousand, a thous-\nand", "a thousand, a thousand"),
        ("wind\u00ad\nmill", "windmill"),
        ("a dash -\nthen --\nmore", "a dash - then -- more"),
        ("Windmills. A wind-\nmill", "Windmills. A windmill"),
        ("Re-sort it, or re-\nsort the resort", "Re-sort it, or re-sort the resort"),
        ("東京\n大学", "東京大学"),
    ],
)
def test_a_word_that_a_line_cuts_has_no_space_in_it(text, expected):
    assert str(from_text(text)) == expected


def test_the_halves_of_a_cut_word_are_no_evidence():
    assert vocabulary_of("A Well-known wind-\nmill") == {"a", "well-known"}
    assert join_lines(["a wind-", "mill"], {"windmill"}) == "a windmill"
    assert join_lines(["a wind-", "mill"], set()) == "a wind-mill"


START = "After a long winter, the miller sold the\nwheel and both of its stones to the Eastern"


@pytest.mark.parametrize(
    "page_break", ["\n\n12\n\n\f", "\n\f", "\f", "\n\n- 3 -\n\f\n", "\n\fPage 2 of 9\n\n"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_sentence_goes_on_over_a_page_break(page_break, line_end):
    text = f"{START}{page_break}Canal Company.\nHe left.".replace("\n", line_end)
    assert str(from_text(text)) == " ".join(START.split()) + " Canal Company. He left."


def test_a_page_that_ends_a_paragraph_or_a_heading_is_not_joined():
    assert str(from_text("It was sold.\n\fRepairs\n\fThe cap.")) == (
        "It was sold.\n\nRepairs\n\nThe cap."
    )


def test_running_headers_go_but_a_figure_at_a_page_end_stays():
    pages = [f"Mill notes, part {n}\n\nSacks:\n\n{sacks}\n" for n, sacks in enumerate([40, 7, 19])]
    assert str(from_text("\f".join(pages))).replace("\n\n", " ") == "Sacks: 40 Sacks: 7 Sacks: 19"
