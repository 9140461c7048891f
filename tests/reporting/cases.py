"""Pages, and two runs' answers to them."""

import base64
import dataclasses
import gzip
import json
import re

import msgspec

from nq.answers.evidence import Answer, encode
from nq.data.example import OwnId, Span
from tests.builders import evidence, page, write_pages

HOSTILE = "</script><script>document.title='run'</script><img/src=x/onerror=alert(1)>"
TEXT = f"<P> red brick wall {HOSTILE} </P> <Table> <Tr> <Td> fox </Td> </Tr> </Table>"
PARAGRAPH, TABLE, GOLD = Span(0, 6), Span(6, 13), {"long": 0, "shorts": [(1, 3)]}
# Each verdict, with the gold, the long and short answer given, and the candidates read.
CASES = {
    "right": (GOLD, PARAGRAPH, (1, 3), (0, 3)),
    "rightly blank": ({}, None, None, (0, 3)),
    "lost at the cut": (GOLD, TABLE, None, (1, 3)),
    "missed": ({"long": 1}, None, None, (2, 3)),
    "spurious": ({}, TABLE, None, (0, 3)),
    "wrong candidate": (GOLD, TABLE, (9, 10), (0, 3)),
    "wrong span": (GOLD, PARAGRAPH, (3, 4), (0, 3)),
    "overlapping span": (GOLD, PARAGRAPH, (2, 4), (0, 3)),
    "missed short": (GOLD, PARAGRAPH, None, (0, 3)),
    "spurious short": ({"long": 0}, PARAGRAPH, (1, 3), (0, 3)),
}
FIRST_ID = 2**62  # JavaScript would round it.


def every_outcome(times):
    """So many questions of each verdict."""
    for name, (gold, long, short, read) in [*CASES.items()] * times:
        answer = Answer(
            long=long or PARAGRAPH,
            long_score=1 if long else -1,
            shorts=(Span(*short or (1, 2)),),
            short_score=1 if short else -1,
        )
        yield page(TEXT, f"is it {name} <b>", **gold), evidence(read=[read], answer=answer)


def case(question, text, gold=(), said=(), long=0, yes_no="NONE", **answer):
    """`gold` and `said` are phrases of the text. The run gives the gold candidate by default."""
    example = page(text, question, long, [where(text, one) for one in gold], yes_no)
    fields = {"long": example.label.long, "long_score": 1, "short_score": 1} | answer
    fields["long"] = fields.pop("said_long", fields["long"])
    fields["yes_no"] = fields.pop("said_yes_no", "NONE")
    shorts = tuple(where(text, one) for one in said)
    return example, evidence(read=[(0, 999)], answer=Answer(shorts=shorts, **fields))


def where(text, phrase):
    start = text[: text.index(f" {phrase} ")].count(" ") + 1
    return Span(start, start + len(phrase.split(" ")))


def row(*cells, tag="Td"):
    """A cell may start with its own tag."""
    tagged = (one if one.startswith(("<Th", "<Td")) else f"<{tag}> {one}" for one in cells)
    return " ".join(["<Tr>", *(f"{one.strip()} </{one[1:3]}>" for one in tagged), "</Tr>"])


def table(headings, *rows, caption=""):
    return " ".join(filter(None, ["<Table>", caption, row(*headings, tag="Th"), *rows, "</Table>"]))


def items(name, *texts):
    return " ".join([f"<{name}>", *(f"<Li> {text} </Li>" for text in texts), f"</{name}>"])


def write_inputs(folder, cases):
    """The gold, the cases' own run, and a second run that withholds the same answers."""
    examples, first, second = [], [], []
    for example_id, (example, found) in enumerate(cases, FIRST_ID):
        examples.append(dataclasses.replace(example, example_id=example_id))
        blank = msgspec.structs.replace(found.answer, long_score=-1, short_score=-1)
        first.append(encode(msgspec.structs.replace(found, example_id=str(example_id))))
        second.append(encode(evidence(example_id=example_id, read=[(0, 999)], answer=blank)))
    (folder / "first").write_bytes(b"".join(first))
    (folder / "second").write_bytes(b"".join(second))
    return write_pages(folder / "gold", examples), f"{folder}/first", f"{folder}/second"


def write_own_run(path, answers):
    """The evidence for own questions, from their answers by id."""
    found = (
        evidence(example_id=int(OwnId(name)), id=name, answer=answer)
        for name, answer in answers.items()
    )
    path.write_bytes(b"".join(map(encode, found)))
    return path


def packed_contents(report):
    packed = re.search(r'<script id="data"[^>]*>([^<]*)', report.read_text())[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))
