"""What each window of a split table is taught, with and without AnswerLabels."""

import pytest

from nq.data.example import AnswerType
from nq.data.records.labels import WindowGold
from nq.pipeline.records import record_maker
from tests.builders import page, recipe_of

ROWS = " ".join(f"<Tr> <Td> {'owl ' * 16}</Td> </Tr>" for _ in range(4))  # 20 words each
TEXT = f"<Table> {ROWS} </Table> <P> fox </P>"
TABLE, SECOND_ROW = 0, 2
IN_SECOND_ROW, IN_THIRD_ROW = (25, 26), (45, 46)
LETTERS = {AnswerType.NONE: "-", AnswerType.SHORT: "S", AnswerType.LONG: "L", AnswerType.YES: "Y"}


@pytest.fixture
def taught(tiny):
    def taught(*params, recipe="best", **gold):
        """A letter for each window. "?" is one that is left out."""
        recipe = recipe_of(f"recipes/{recipe}.gin", tiny, params=params)
        maker = record_maker(recipe)
        tokenized = maker.windowing.page(page(TEXT, "what", **gold), training=True)
        views = {(one.candidate, one.start): view for one, view in maker._views(tokenized)}
        places = [(one.candidate, one.start) for one in maker.windowing.windows(tokenized, True)]
        labels = {
            key: recipe.head.targets(view or WindowGold()).label for key, view in views.items()
        }
        return "".join(LETTERS[labels[place]] if place in labels else "?" for place in places)

    return taught


# The table's windows of 44 words start at 0, 16, 32 and 48. Four rows and a paragraph follow.
@pytest.mark.parametrize(
    ("gold", "as_released", "by_answer"),
    [
        ({"long": TABLE, "shorts": [IN_SECOND_ROW]}, "SSLL-----", "SS---?---"),
        ({"long": SECOND_ROW, "shorts": [IN_SECOND_ROW]}, "-----S---", "??---S---"),
        ({"long": TABLE, "shorts": [IN_SECOND_ROW, IN_THIRD_ROW]}, "SSSL-----", "?S?--??--"),
        ({"long": TABLE, "yes_no": "YES"}, "YYYY-----", "Y???????-"),
        ({"long": TABLE, "shorts": [(3, 70)]}, "LLLL-----", "L???????-"),
        ({}, "---------", "---------"),
    ],
)
def test_no_window_is_taught_against_what_it_shows(taught, gold, as_released, by_answer):
    assert taught(**gold) == as_released
    assert taught("Recipe.labelling=@AnswerLabels()", **gold) == by_answer


def test_a_sliding_window_with_the_opening_tag_stays_a_positive(taught):
    gold = {"recipe": "sixth_place", "long": TABLE, "shorts": [(65, 66)]}
    assert (taught(**gold), taught("Recipe.labelling=@AnswerLabels()", **gold)) == ("LLSS", "L-SS")
