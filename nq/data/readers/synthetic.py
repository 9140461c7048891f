"""Generated pages about made-up places, with every kind of answer that NQ has.

Each page lists a few facts. The question asks for one, which the page may lack, so a model must
read the question to answer it.
"""

import random
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from nq.data.example import Annotation, Candidates, Example, Span, YesNo
from nq.data.words import CANDIDATE_TAGS


class _Fact(NamedTuple):
    question: str
    # [ and ] enclose a short answer. * marks a nested candidate that is the long answer.
    text: str


FACTS = {
    "year": _Fact("when was {place} founded", "<P> It was founded in [ {year} ] . </P>"),
    "span": _Fact(
        "what is {place} made of", "<P> Its walls are made of [ {colour} {stuff} ] . </P>"
    ),
    "table": _Fact(
        "what is the height of {place}",
        "<Table> <Tr> <Th> Height </Th> <Td> [ {number} metres ] </Td> </Tr>"
        ' <Tr> <Td_colspan="2"> Surveyed </Td> </Tr> </Table>',
    ),
    "nested": _Fact(
        "which animal lives at {place}",
        "<Ul> <Li> Nature <Ul> * <Li> Animal : [ {animal} ] </Li> </Ul> </Li> </Ul>",
    ),
    "several": _Fact(
        "what colours are on the flag of {place}",
        "<P> The flag is [ {colour} ] and [ {other_colour} ] . </P>",
    ),
    "yes_no": _Fact("can you visit {place} in winter", "<P> Winter : {state} . </P>"),
    "long": _Fact("why is {place} famous", "<P> It is famous because poets wrote there . </P>"),
}
KINDS = tuple(FACTS)
WORDS = {
    "name": ("North", "South", "Old", "New", "High", "Grand", "Little", "Far"),
    "building": ("Tower", "Castle", "Bridge", "Harbour", "Abbey", "Mill", "Gate", "Hall"),
    "colour": ("red", "blue", "green", "white", "black", "grey"),
    "other_colour": ("gold", "silver", "purple", "orange"),
    "stuff": ("brick", "granite", "oak", "marble", "iron", "glass"),
    "animal": ("fox", "owl", "deer", "otter", "eagle", "wolf"),
    "year": tuple(map(str, range(1850, 1900))),
    "number": tuple(map(str, range(20, 70))),
    "state": ("yes , happily open , welcome everyone", "no , sadly closed , never enter"),
}
_CANDIDATE_TAGS = {f"<{name}>" for name in CANDIDATE_TAGS}


def generate(
    count: int, seed: int, kinds: Collection[str] = KINDS, facts_a_page: int = 4
) -> Iterator[Example]:
    """Questions of the given kinds. About a third have no answer."""
    rng = random.Random(seed)
    for _ in range(count):
        values = {name: rng.choice(words) for name, words in WORDS.items()}
        place = f"{values['name']} {values['building']}"
        # Telling yes from no takes a small model the longest, so it is asked the most.
        asked = rng.choices(list(kinds), [3 if kind == "yes_no" else 1 for kind in kinds])[0]
        listed = rng.sample([kind for kind in KINDS if kind != asked], facts_a_page)
        if rng.random() < 2 / 3:
            listed[rng.randrange(facts_a_page)] = asked
        words, annotation = ["<H1>", *place.split(), "</H1>"], Annotation()
        for kind in listed:
            long_start, shorts = _append(words, FACTS[kind].text.format(**values))
            if kind == asked:
                answer: YesNo = "YES" if "open" in values["state"] else "NO"
                long = Span(long_start, _end_of(words, long_start))
                annotation = Annotation(long, shorts, answer if kind == "yes_no" else "NONE")
        question = FACTS[asked].question.format(place=place.lower())
        example_id = rng.getrandbits(64) - 2**63
        yield Example(example_id, question, words, find_candidates(words), (annotation,))


def find_candidates(words: list[str]) -> Candidates:
    """Every paragraph, table, row, list and list item."""
    starts = np.array([i for i, word in enumerate(words) if word in _CANDIDATE_TAGS], np.int64)
    ends = np.array([_end_of(words, start) for start in starts], np.int64)
    return Candidates.of(starts, ends)


def _append(words: list[str], text: str) -> tuple[int, tuple[Span, ...]]:
    """Adds a fact to a page. Returns where its long answer starts, and its short answers."""
    long_start, short_start, shorts = len(words), 0, []
    for word in text.split():
        if word == "*":
            long_start = len(words)
        elif word == "[":
            short_start = len(words)
        elif word == "]":
            shorts.append(Span(short_start, len(words)))
        else:
            words.append(word)
    return long_start, tuple(shorts)


def _end_of(words: list[str], start: int) -> int:
    opening, closing, depth = words[start], "</" + words[start][1:], 0
    for index in range(start, len(words)):
        depth += (words[index] == opening) - (words[index] == closing)
        if depth == 0:
            return index + 1
    return len(words)
