"""Prints the first answers of an evidence file as text, beside the gold ones.

python tools/show_answers.py runs/test/evidence.jsonl PAGES [COUNT]
"""

import sys
import textwrap
from collections.abc import Sequence

from nq.answers.evidence import EvidenceFile
from nq.data.example import Span
from nq.data.readers.reading import Source, read_examples
from nq.system import console


def text(words: Sequence[str], spans: Sequence[Span | None], yes_no: str = "NONE") -> str:
    shown = " | ".join(" ".join(words[span.start : span.end]) for span in spans if span)
    return yes_no if yes_no != "NONE" else textwrap.shorten(shown, 160) or "(no answer)"


def main(evidence_path: str, pages: str, count: str = "5") -> None:
    evidence = EvidenceFile(evidence_path).by_id()
    source = Source.of(pages, max_examples=min(int(count), len(evidence)))
    for example in list(read_examples(source)):  # An open bar is redrawn after each line.
        answer, words = evidence[example.example_id].answer, example.words
        assert answer
        has_long, has_short = answer.long_score >= 0, answer.short_score >= 0
        console.say(f"Q: {example.question}")
        console.say(f"   long:  {text(words, [answer.long] if has_long else [])}")
        short = text(words, answer.shorts, answer.yes_no) if has_short else text(words, [])
        console.say(f"   short: {short}")
        if example.annotations:
            gold = example.label
            console.say(f"   gold:  {text(words, gold.shorts or [gold.long], gold.yes_no)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
