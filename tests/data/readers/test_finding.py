# ruff: noqa: RUF001
import pytest

from nq.data.documents.saved_page import from_html
from nq.data.readers.finding import Finder


def places(html, answer, question="what"):
    document = from_html(html)
    found = Finder(document).places(answer, question)
    return [(document.text(one.span), one.is_exact) for one in found]


@pytest.mark.parametrize(
    ("text", "answer", "expected"),
    [
        ("It took 1:31:33.736 in all.", "1:31:33.736", "1:31:33.736"),
        ("It cost $5 (about) then.", "$5 (about)", "$5 (about)"),
        ("Use C or C++ here.", "C++", "C++"),
        ("From 5 to -5 degrees.", "-5", "-5"),
        ("Press ? for help.", "?", "?"),
        ("東京タワーは1958年に完成した。", "1958年", "1958年"),
        ("The Café Noir opened.", "cafe noir", "Café Noir"),
        ("It ended 1–0 at home.", "1-0", "1–0"),
        ("It holds 1,200 sacks.", "1200", "1,200"),
        ("It holds 10<sup>6</sup> litres.", "10^6", "10⁶"),
        ("It covers 40 m<sup>2</sup>.", "40m2", "40 m²"),
        ("It is the miller’s son.", "The miller's son.", "the miller’s son."),
        ("Some old millers came.", "the old millers", "old millers"),
        ("It was built in 1850.", "1850.0", "1850"),
        ("It costs $3.50 now.", "3.5", "3.50"),
        ("It costs $3.50 now.", "$3.5", "$3.50"),
        ("Agent 007 came.", "7", "007"),
        ("Use 3.1 or 3.10 here.", "3.10", "3.10"),
        ("Use 3.1 or 3.10 here.", "3.1", "3.1"),
        ('It returns "-1" on error.', "-1", "-1"),
        ("It was in 2020 -3.4% down.", "-3.4%", "-3.4%"),
        ("It has p<.05 here.", ".05", ".05"),
        ("It lies at 51.5,-0.12 or so.", "-0.12", "-0.12"),
        ("It is ~-40 or so.", "-40", "-40"),
        ("気温は-5度です", "-5度", "-5度"),
        ("Team B* won.", "Team B", "Team B"),
        ("It is Vitamin A- and D-rich.", "Vitamin A", "Vitamin A"),
        ("It opens 9am -5pm.", "5pm", "5pm"),
        ("From 1850 BC –1800 BC.", "1800 BC", "1800 BC"),
        ("It flew a B-52 then.", "52", "52"),
        ("It is No.5 now.", "5", "5"),
        ("From -5 to 5 degrees.", "5", "5"),
        ("It ran from 1990-95.", "95", "95"),
        ("Use C++ or C here.", "C", "C"),
        ("Send an e-mail to J. K. Rowling.", "email to JK Rowling", "e-mail to J. K. Rowling"),
        ("It is well-known.", "well known", "well-known"),
        ("그것은 1850년에 지어졌다.", "1850년", "1850년"),
    ],
)
def test_an_answer_is_found_as_it_is_or_loosely(text, answer, expected):
    assert places(f"<p>{text}", answer) == [(expected, answer == expected)]


@pytest.mark.parametrize(
    ("html", "answer"),
    [
        ("<p>It ended 1-0.", "10"),
        ("<p>It is 1.5 m.", "15"),
        ("<p>It holds 10<sup>6</sup> litres.", "106"),
        ("<p>In 1850.", "185"),
        ("<p>It is 5 mm.", ".5 mm"),
        ("<p>It is 5 degrees.", "-5"),
        ("<p>It is 5 dollars.", "5%"),
        ("<p>It is type O-.", "O+"),
        ("<p>He was not able to.", "notable"),
        ("<p>He was notable.", "not able"),
        ("<p>It fell apart.", "a part"),
        ("<p>It is -5 degrees.", "5"),
        ("<p>It is \u22125.0 degrees.", "5"),
        ("<p>It lost -$5 then.", "5"),
        ("<p>It is .5 mm.", "5"),
        ('<p>It returns "-1".', "1"),
        ("<table><tr><td>7<td>-5</table>", "5"),
        ("<p>気温は-5度です", "5度"),
        ("<p>It is 100 mm.", "1"),
        ("<p>It is in C++.", "C"),
        ("<p>It is in C++ code.", "C code"),
        ("<p>It is in F#.", "F"),
        ("<p>She got a B-.", "B"),
        ("<p>A smart miller.", "art"),
        ("<p>काम", "कम"),
        ("<table><tr><td>Far<td>Mill</table>", "Far Mill"),
        ("<h1>Far Mill</h1><p>It is old.", "Far Mill"),
    ],
)
def test_what_only_looks_like_the_answer_is_not_taken(html, answer):
    assert places(html, answer) == []


def test_the_question_chooses_among_several_places():
    rows = [("Far", 1850), ("Low", 1850), ("High", 1850), ("Old", 1700)]
    table = "".join(f"<tr><td>{name} Mill<td>{year}" for name, year in rows)
    document = from_html(f"<p>Rye was dear in 1850.</p><table>{table}</table>")
    finder = Finder(document)

    def chosen(question):
        found = finder.places("1850", question)
        assert len(found) == 4
        return document.text(
            document.candidates.span(document.candidates.around(found[0].span)[-1])
        )

    assert chosen("When was High Mill built?") == "High Mill | 1850"
    assert chosen("When was Low Mill built?") == "Low Mill | 1850"
    assert chosen("When was it that the Low one was built?") == "Low Mill | 1850"
    assert chosen("When was rye dear?") == "Rye was dear in 1850."
    assert document.text(finder.passage("Is Old Mill from 1700?")) == "Old Mill | 1700"


def test_an_id_in_the_question_chooses_its_own_row():
    table = "".join(f"<tr><td>2024100{number}<td>Ann" for number in range(10, 30))
    document = from_html(f"<table>{table}</table>")
    first = Finder(document).places("Ann", "Who placed order 202410025?")[0]
    assert document.words[first.span.start - 3] == "202410025"
