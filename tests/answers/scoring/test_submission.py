import pytest

from nq.system.errors import NqError
from tests.builders import command, page, write_pages

HEADER, LONG, SHORT = "example_id,PredictionString\n", "-5_long,3:7\n", "-5_short,4:5\n"


@pytest.fixture
def check(tmp_path):
    pages = write_pages(tmp_path / "test", [page("<H1> a </H1> <P> b c </P>", example_id=-5)])

    def check(text):
        (tmp_path / "s.csv").write_bytes(text.encode())
        command("check_submission", submission=tmp_path / "s.csv", input=pages)

    return check


@pytest.mark.parametrize(
    "text",
    [
        HEADER + SHORT + LONG,
        HEADER + "-5_long,\n-5_short,YES",
        "\ufeff" + (HEADER + '"-5_long","3:7"\n\n' + SHORT).replace("\n", "\r\n"),
    ],
)
def test_a_good_submission_passes(check, text, capsys):
    check(text)
    assert "passes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: would be rejected: the header"),
        ((HEADER + LONG + SHORT).replace(",", ";"), ":1: would be rejected: the header"),
        (HEADER + LONG, "rejected: a row is missing: -5_short"),
        (HEADER + LONG + SHORT + LONG, ":4: would be rejected: a row occurs twice"),
        (HEADER + LONG + "-5_short,4:5,x", ":3: would be rejected: a row has more than two"),
        (HEADER + LONG + SHORT + "6_long,", ":4: would be rejected: an id is not in the test"),
        (HEADER + LONG + SHORT + "5.6E+18_long,", "rounded through a float"),
        (HEADER + LONG + SHORT + "-5,", "neither <id>_long nor"),
        (
            HEADER + SHORT + "-5_long,3:6",
            ":3: would be scored as wrong: the long answer is no cand",
        ),
        (HEADER + SHORT + "-5_long,YES", "not a long answer's form"),
        (HEADER + SHORT + "-5_long,-1:-1", "one start:end, or blank"),
        (HEADER + SHORT + "-5_long,3:07:00", "a spreadsheet made a time"),
        (HEADER + LONG + "-5_short,yes", "must be capitals"),
        (HEADER + LONG + "-5_short,4:5 5:6", "one start:end, or blank"),
        (HEADER + LONG + "-5_short,5:4", "not a short answer's form"),
        (HEADER + LONG + "-5_short,4:9", "outside its page"),
        (HEADER + LONG + "-5_short,1:2", "lies in no candidate"),
    ],
)
def test_each_problem_is_named(check, text, message, capsys):
    with pytest.raises(NqError, match="has 1 problem"):
        check(text)
    assert message in capsys.readouterr().out
