"""The numbers and ticks of a list's items, and Word's lists."""

import pytest

from nq.data.documents.html import from_html

LISTS = {
    "<ol><li>rye<li hidden>x<li><p>oat</p><li><li>pea": ["1. rye", "2. oat", "4. pea"],
    "<ol start=4><li>rye<li value=9>oat<li>pea": ["4. rye", "9. oat", "10. pea"],
    "<ol reversed><li>rye<li>oat": ["2. rye", "1. oat"],
    "<ol type=a start=26><li>rye<li>oat<li type=A value=1>pea": ["z. rye", "aa. oat", "A. pea"],
    "<ol type=I start=48><li>rye<li>oat<li value=0>pea": ["XLVIII. rye", "XLIX. oat", "0. pea"],
    "<ol class='loweralpha simple'><li>rye": ["a. rye"],
    "<ol style='list-style-type: lower-roman'><li>rye": ["i. rye"],
    "<ol><li>rye<ol type=a><li>oat</ol><li><ul><li>pea": ["1. rye", "a. oat", "2.", "pea"],
    "<ol><li>1. rye": ["1. rye"],
    "<ol style='list-style:none'><li>rye": ["rye"],
    "<pre><ol class=linenums><li>rye": ["rye"],
    "<ul><li><input type=checkbox checked> rye<li><input type=checkbox> oat": [
        "(yes) rye",
        "(no) oat",
    ],
    "<ul><li>[x] rye<li><p>[ ] oat<li>a [x] b": ["(yes) rye", "(no) oat", "a [x] b"],
}


@pytest.mark.parametrize("html", LISTS)
def test_an_item_starts_as_a_browser_shows_it(html):
    assert str(from_html(html)).splitlines() == LISTS[html]


def word_item(level, marker, text, style=""):
    return (
        f"<p class=MsoNormal style='{style};mso-list:l0 level{level} lfo1'><![if !supportLists]>"
        f"<span style='mso-list:Ignore'>{marker}<span>&nbsp; </span></span><![endif]>{text}</p>\n"
    )


def words(html):
    return " ".join(from_html(html).words)


def test_words_paragraphs_become_lists_with_numbers_and_without_bullets():
    html = word_item(1, "§", "rye") + word_item(2, "o", "fine") + word_item(1, "§", "oat")
    assert words(html + "<p>Then</p>" + word_item(2, "3.", "sift")) == (
        "<Ul> <Li> rye <Ul> <Li> fine </Li> </Ul> </Li> <Li> oat </Li> </Ul> <P> Then </P>"
        " <Ul> <Li> 3 . sift </Li> </Ul>"
    )


def test_words_filtered_html_has_lists_too():
    item = "<p class=MsoListParagraphCxSpFirst><span>·<span>&nbsp;</span></span>{}</p>"
    assert words(item.format("rye") + item.format("oat")) == (
        "<Ul> <Li> rye </Li> <Li> oat </Li> </Ul>"
    )


def test_words_list_stands_in_each_row_that_its_cell_spans():
    items = word_item(1, "o", "rye", "text-decoration:line-through") + word_item(1, "o", "oat")
    html = f"<table><tr><th>Far<td rowspan=2>{items}<tr><th>Low"
    assert str(from_html(html)) == "Far | ~~rye~~; oat\nLow | ~~rye~~; oat"
