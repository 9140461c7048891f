"""Makes questions over collections, of which some have no answer there.

python tools/make_collections.py pages QUESTIONS.csv FOLDER OUT.csv [COUNT]
python tools/make_collections.py passages PAGES.jsonl OUT.jsonl [COUNT]
python tools/make_collections.py retrieved OUT.jsonl RETRIEVED.json

`pages` asks each question of the whole folder, and every third again of a copy that lacks the
pages which answer it. `passages` pools the passages of NQ-format pages as OUT.corpus.jsonl, in
BEIR's format, and writes their questions in NQ-open's. `retrieved` gives each of those its 20
best passages by plain BM25, in DPR's format.
"""

import collections
import csv
import functools
import itertools
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from nq.data.documents.bm25 import LexicalIndex
from nq.data.readers.reading import Source, read_examples
from nq.data.words import TAG


def pages(questions: str, folder: str, output: str, count: str | None = None) -> None:
    rows = collections.defaultdict(list)
    with open(questions, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            page = row.get("page") or os.path.relpath(
                Path(questions).parent / row["document"], folder
            )
            rows[row["id"]].append((row["question"], page, row["answer"]))
    kept = dict(itertools.islice(rows.items(), int(count) if count else None))
    unanswered, without = list(kept)[::3], Path(output).resolve().with_suffix("")
    shutil.copytree(folder, without, dirs_exist_ok=True)
    with open(output, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "document", "question", "page", "answer"])
        for key, own in kept.items():
            writer.writerows([key, os.path.abspath(folder), *row] for row in own)
        for key in unanswered:
            writer.writerow([f"{key} without", without, kept[key][0][0], "", ""])
            for _, page, _ in kept[key]:
                (without / page).unlink(missing_ok=True)


def passages(path: str, output: str, count: str | None = None) -> None:
    """All the file's passages are pooled, and the first `count` of its questions are asked."""
    corpus: dict[str, None] = {}
    questions = []
    for page in read_examples(Source.of(path)):
        text = functools.partial(_text, list(page.words))
        tops = page.candidates.top_level.nonzero()[0].tolist()
        corpus |= {text(*page.candidates.span(top)): None for top in tops}
        labels = [label for label in page.annotations or () if page.label.has_short]
        answers = [text(*span) for label in labels for span in label.shorts]
        if answers or not page.label.long:
            row = {"id": str(page.example_id), "question": page.question}
            questions.append(row | {"answer": list(dict.fromkeys(filter(None, answers)))})
    rows = ({"_id": f"p{n}", "title": "", "text": own} for n, own in enumerate(corpus))
    asked = questions[: int(count) if count else None]
    for name, lines in ((Path(output).with_suffix(".corpus.jsonl"), rows), (Path(output), asked)):
        name.write_text("".join(json.dumps(line) + "\n" for line in lines))


def retrieved(questions: str, output: str) -> None:
    paths = (Path(questions), Path(questions).with_suffix(".corpus.jsonl"))
    asked, corpus = (list(map(json.loads, path.read_text().splitlines())) for path in paths)
    index = LexicalIndex(passage["text"].split() for passage in corpus)
    for row in asked:
        found = (corpus[number] for number in index.nearest(row["question"], 20))
        row["answers"] = row.pop("answer")
        row["ctxs"] = [{"id": own["_id"], "title": "", "text": own["text"]} for own in found]
    Path(output).write_text(json.dumps(asked, indent=4))


def _text(words: list[str], start: int, end: int) -> str:
    plain = " ".join(itertools.filterfalse(TAG.fullmatch, words[start:end]))
    return plain.replace("``", '"').replace("''", '"')


if __name__ == "__main__":
    makers: dict[str, Callable] = {make.__name__: make for make in (pages, passages, retrieved)}
    makers[sys.argv[1]](*sys.argv[2:])
