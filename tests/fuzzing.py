"""Feeds generated and damaged input to the parsers that are our own.

    python -m tests.fuzzing TARGET SECONDS [FIRST_SEED]

TARGET is records, squad, questions, documents, predictions or evidence. Each input must give a
sound result, or an NqError that names the file. A case is a function of its seed.
The process is capped at 2 GiB of memory, and a case at 10 seconds.
"""

import bz2
import contextlib
import copy
import csv
import functools
import gzip
import io
import json
import lzma
import math
import os
import random
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

from nq.answers import combine, outputs, rules
from nq.answers.decide import Decider, FourThresholds, Thresholds
from nq.answers.evidence import EvidenceFile, encode
from nq.answers.scoring import evaluation, predictions
from nq.answers.scoring.predictions import read_predictions
from nq.answers.scoring.submission import check_submission
from nq.data.documents.saved_page import read_page
from nq.data.readers import containers, formats, synthetic
from nq.data.readers.reading import Source, read_examples
from nq.system.errors import NqError
from tests.builders import candidate, evidence, label, long_evidence, short_evidence

VALUES = [
    *(None, True, False, 0, -1, 1, 7, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**30, 0.5, -0.0),
    *(
        1e308,
        -1e308,
        1e30,
        -1e30,
        1e-320,
        math.inf,
        math.nan,
        "",
        " ",
        "1",
        "1e3",
        "nan",
        "inf",
        "-inf",
        "yes",
    ),
    *("NO", "1_0", "\u0661", "\ud800", "\x1b[2J", "\0", "}", '"', "\\", "9" * 5000, "a b " * 50),
    *([], {}, [[]], [0, 0], [5, 2], [0, 10**12], [None], {"a": []}, [{}]),
]
SNIPPETS = [
    *(b"{", b"}", b"[", b"]", b'"', b"\\", b'\\"', b",", b";", b":", b"\n", b"\r", b"\r\n", b"\t"),
    *(b" ", b"\0", b"\xff", b"\xef\xbb\xbf", b"-", b"_", b"e9", b"null", b"\\u", b"\\\n", b"YES"),
    *(b"PK\x05\x06", b"PAR1", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"[" * 1200, b'{"a":' * 1200),
    *(b"9" * 5000, "\u0661\u2028".encode()),
]
HTML = """<main><h1>東京</h1><p>In 1850<sup><a href="#n">1</a></sup>, 10<sup>-6</sup> H<sub>2</sub>
<br><br><math><msup><mi>x</mi><mn>2</mn></msup><mroot><mfrac><mrow></mrow></mfrac></mroot></math>
<table><caption>a</caption><tr><th rowspan=2>-<td colspan=2><ul><li>b</ul><tr hidden><tr><td>
</table><pre>c</pre><aside class=katex><img class=tex alt=$></aside><button>d</button></main>"""
PAGES = [
    json.loads(formats.to_kaggle_json(one)) for one in synthetic.generate(4, 0, facts_a_page=2)
]


def changed_values(rng, document):
    document = copy.deepcopy(document)
    for _ in range(rng.choice([0, 1, 1, 2, 4])):
        owner, key = None, None
        node = document
        while isinstance(node, dict | list) and node and (owner is None or rng.random() < 0.9):
            owner, key = (
                node,
                rng.choice(list(node) if isinstance(node, dict) else range(len(node))),
            )
            node = owner[key]
        action = rng.random()
        if owner is None:
            break
        if action < 0.15:
            del owner[key]
        elif action < 0.25 and isinstance(owner, list):
            owner.append(copy.deepcopy(node))
        elif action < 0.5 and isinstance(node, int):
            owner[key] = node + rng.randint(-9, 9)
        else:
            owner[key] = copy.deepcopy(rng.choice(VALUES))
    return document


def changed_bytes(rng, content, chance):
    while rng.random() < chance:
        start = rng.randrange(len(content) + 1)
        other = rng.randrange(len(content) + 1)
        new, end = rng.choice(
            [
                (b"", len(content)),
                (content[start:].partition(b"}]}")[0] + b"}]}", len(content)),  # after a record
                (b"", start + rng.randrange(20)),
                (rng.randbytes(1), start + 1),
                (rng.choice(SNIPPETS), start + rng.randrange(2)),
                (content[other : other + rng.randrange(200)], start),
            ]
        )
        content = content[:start] + new + content[end:]
    return content


def laid_out(rng, records):
    dump = functools.partial(json.dumps, indent=rng.choice([None, None, 0, 2]))
    text = dump(records) if rng.random() < 0.3 else "\n".join(map(dump, records))
    return text.replace("\n", rng.choice(["\n", "\r\n"])).encode() + rng.choice([b"", b"\n"])


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a"), content, len(content) % 2 * zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def parquet(records):
    import pyarrow.parquet

    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), buffer)
    return buffer.getvalue()


def packed(rng, content):
    gzipped = functools.partial(gzip.compress, mtime=0)
    pack = rng.choice([gzipped, bz2.compress, functools.partial(lzma.compress, preset=0), zipped])
    return changed_bytes(rng, pack(content), 0.6)


def whole_records(content):
    """What a file holds, by the standard library. None unless it is all JSON objects."""
    found, decoder = [], json.JSONDecoder(strict=False)
    try:
        text = content.decode("latin-1").replace("\xef\xbb\xbf", "").strip(" \t\r\n,")
        while text:
            value, end = decoder.raw_decode(text)
            found += value if isinstance(value, list) else [value]
            text = text[end:].lstrip(" \t\r\n,")
    except (ValueError, RecursionError):
        return None
    return found if all(isinstance(one, dict) for one in found) else None


def check_pages(path, rng):
    source = Source((str(path),), num_workers=1, skip_bad_records=rng.random() < 0.2)
    examples = list(read_examples(source))
    for one in examples:
        spans = [one.candidates.span(index) for index in range(len(one.candidates))]
        spans += [s for a in one.annotations or () for s in (a.long, *a.shorts) if s]
        assert all(0 <= start < end <= len(one.words) for start, end in spans)
        formats.to_kaggle_json(one)
    return None if source.skip_bad_records else examples


def fuzz_records(rng, path):
    records = changed_values(rng, PAGES) if rng.random() < 0.5 else PAGES
    if rng.random() < 0.1:  # as Hugging Face has them
        records = changed_values(rng, list(map(as_hugging_face, PAGES)))
    clean = laid_out(rng, records)
    content, kind = changed_bytes(rng, clean, 0.5), rng.random()
    is_cut = len(content) < len(clean) and clean.startswith(content)
    if kind < 0.05:
        content = changed_bytes(rng, parquet(PAGES), 0.7)
    path.write_bytes(packed(rng, content) if kind > 0.7 else content)
    is_intact = records is PAGES and content == clean and 0.05 <= kind <= 0.7
    # Small blocks put their edges everywhere. The first must show the layout.
    with mock.patch.object(containers, "BLOCK", rng.choice([1100, 1337, 1 << 16])):
        try:
            examples = check_pages(path, rng)
            with contextlib.suppress(NqError):
                predictions.read_gold(Source((str(path),)))
        except NqError:
            assert not is_intact
            raise
    if examples and 0.05 <= kind <= 0.7:
        expected = whole_records(content)
        assert expected is not None or not is_cut, "a cut was accepted"
        assert expected is None or len(examples) <= len(expected) <= len(examples) + 4
        assert not is_intact or [e.example_id for e in examples] == [p["example_id"] for p in PAGES]


def as_hugging_face(page):
    def columns(rows):
        return {name: [row[name] for row in rows] for name in rows[0]} if rows else {}

    answers = [a | {"short_answers": columns(a["short_answers"])} for a in page["annotations"]]
    return {
        "id": str(page["example_id"]),
        "question": {"text": page["question_text"]},
        "document": {"tokens": {"token": page["document_text"].split(" ")}},
        "long_answer_candidates": columns(page["long_answer_candidates"]),
        "annotations": columns(answers),
    }


def fuzz_squad(rng, path):
    context = "The mill, built in 1850.5, isn't\u00a0red.\n\n漢字 <P> 1,000 m"
    questions = [
        {"id": "a", "question": "When?", "answers": [{"text": "1850.5", "answer_start": 19}]},
        {"id": "b", "question": "What?", "answers": [{"text": "The mill", "answer_start": 0}] * 2},
        {"id": 3, "question": "Who?", "answers": [], "is_impossible": True},
    ]
    article = {"title": "Far_Mill", "paragraphs": [{"context": context, "qas": questions}]}
    fields = [("version", "v2.0"), ("data", [article])]
    original = dict(fields[:: rng.choice([1, -1])])
    document = changed_values(rng, original)
    clean = json.dumps(document, indent=rng.choice([None, 1])).encode()
    content = changed_bytes(rng, clean, 0.3)
    path.write_bytes(content)
    is_intact = content == clean and repr(document) == repr(original)
    try:
        examples = check_pages(path, rng)
    except NqError:
        assert not is_intact
        raise
    if examples and content == clean:
        asked = [q for a in document["data"] for p in a["paragraphs"] for q in p["qas"]]
        assert len({str(one.get("id")) for one in asked}) <= len(examples) <= len(asked)


def fuzz_questions(rng, path):
    path.with_name("page.html").write_text(HTML)
    rows = [
        {"id": "a", "question": "When?", "document": "page.html", "context": "", "answer": "1850"},
        {"id": "a", "question": "When?", "document": "page.html", "context": "", "answer": "-"},
        {"id": "", "question": "Old?", "document": "", "context": 'A "b",\n\nc', "answer": "yes"},
    ]
    if rng.random() < 0.5:
        answers = {"text": ["b"], "answer_start": [2]}
        flat = {"id": 1, "question": "Who?", "context": "a b", "answers": answers}
        content = laid_out(rng, changed_values(rng, [*rows, flat]))
    else:
        table = changed_values(rng, [list(rows[0]), *(list(row.values()) for row in rows)])
        lines = [[str(c).replace("\0", "") for c in r] for r in table if isinstance(r, list)]
        csv.writer(text := io.StringIO(), delimiter=rng.choice(",;\t")).writerows(lines)
        content = text.getvalue().encode(rng.choice(["utf-8", "utf-16"]), "surrogatepass")
    path.write_bytes(changed_bytes(rng, content, 0.3))
    assert Source((str(path),)).fingerprint
    check_pages(path, rng)


def fuzz_documents(rng, path):
    parts = re.findall("<[^>]*>|[^<]+", HTML)
    html = "".join(rng.choices(parts, k=rng.randrange(60)) if rng.random() < 0.7 else parts)
    opening = rng.choice(["", "", "# A **b**\n\n", "Content-Type: text/html\n\n", "\0"])
    path.write_bytes(changed_bytes(rng, (opening + html).encode(), 0.4))
    document = read_page(str(path))
    for start, end in zip(document.candidates.starts, document.candidates.ends, strict=True):
        assert document.words[end - 1] == "</" + document.words[start][1:]
    assert str(document) and len(document.shown) == len(document.words)
    assert not any(" " in word for word in document.words)


def fuzz_predictions(rng, path):
    ids = [page["example_id"] for page in PAGES]
    if rng.random() < 0.5:
        place = {"start_token": 4, "end_token": 9, "start_byte": -1, "end_byte": -1}
        one = {"long_answer": place, "short_answers": [place], "yes_no_answer": "NONE"}
        one |= {"long_answer_score": 1.5, "short_answers_score": -2}
        rows = [copy.deepcopy(one) | {"example_id": number} for number in ids]
        document = {"format_version": 1, "score_threshold": 0, "predictions": rows}
        content = json.dumps(changed_values(rng, rng.choice([document, rows]))).encode()
    else:
        cells = [("long", "4:9"), ("short", rng.choice(["5:6", "5:6 7:8", "YES", ""]))]
        rows = [[f"{number}_{kind}", cell] for number in ids for kind, cell in cells]
        table = changed_values(rng, [list(outputs.CSV_HEADER), *rows])
        lines = (rng.choice(",,,,,,,,,;").join(map(str, r)) for r in table if isinstance(r, list))
        content = "\n".join(lines).encode(errors="surrogatepass")
    content = changed_bytes(rng, content, 0.4)
    path.write_bytes(packed(rng, content) if rng.random() < 0.1 else content)
    pages = path.with_name("pages")
    pages.write_text("\n".join(map(json.dumps, PAGES)))
    with contextlib.suppress(NqError):
        check_submission(str(path), Source((str(pages),)))
    labels = {number: [label((4, 9), [(5, 6)])] for number in ids}
    with mock.patch("nq.answers.scoring.intervals.RESAMPLES", 100):
        figures = evaluation.evaluate(labels, read_predictions(str(path)))
    json.dumps(figures, allow_nan=False)
    evaluation.tables(figures)


def fuzz_evidence(rng, path):
    types = {"type_logits": (0.1, -1.0, -2.0, 1.0, 0.5)}
    longs = [long_evidence(1, 2.0, parent=candidate(0), **types), long_evidence(2, -1.0, **types)]
    shorts = [short_evidence(12, 14, 1.0, start_logit=1.0, start_probability=0.5, **types)]
    sound = list(outputs.with_answers([evidence(longs, shorts, n) for n in (1, 2, 3)], Decider()))
    records = changed_values(rng, [json.loads(encode(one)) for one in sound])
    path.write_bytes(changed_bytes(rng, "\n".join(map(json.dumps, records)).encode(), 0.25))
    found = list(EvidenceFile(str(path)).by_id().values())
    kinds = [rules.TypeRule, rules.TypeScores, rules.YesNoThresholds, rules.ListItemRule]
    kinds += [rules.YesOrNo, rules.LevelRule, rules.Rivals]
    decider = Decider(
        link=rng.choice(["short_in_long", "long_around_short", "short_if_likely", "independent"]),
        rules=tuple(kind() for kind in rng.sample([*kinds, rules.TopLevelRule, rules.Verifier], 2)),
        thresholds=FourThresholds() if rng.random() < 0.05 else Thresholds(),
    )
    kinds = [combine.LogitSum, combine.RankedSpans, combine.SigmoidSum, combine.MajorityVote]
    combiner = rng.choice([*(kind() for kind in kinds), combine.WeightedMean(by_word=True)])
    labels = [[label((10, 20), [(12, 14)])]] * len(found)
    with contextlib.suppress(NqError):  # Sound evidence may lack what a part needs.
        if rng.random() < 0.5:
            found = [combiner.combine([one, sound[0]]) for one in found]
        answers = decider.fit(found, labels).decide(found)
        assert np.isfinite([(one.long_score, one.short_score) for one in answers]).all()
        spans = [span for one in answers for span in (one.long, *one.shorts) if span]
        assert all(0 <= start < end for start, end in spans)


TARGETS = {
    "records": fuzz_records,
    "squad": fuzz_squad,
    "questions": fuzz_questions,
    "documents": fuzz_documents,
    "predictions": fuzz_predictions,
    "evidence": fuzz_evidence,
}


def run_case(target, seed, folder):
    """Says whether the input was accepted."""
    path = Path(folder, "input")
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("error", RuntimeWarning)
        try:
            TARGETS[target](random.Random(seed), path)
        except NqError as error:
            assert str(error).startswith(str(path)), error
            return False
    return True


def main(target, seconds, first_seed=0):
    def too_slow(*_):
        raise AssertionError("a case took over 10 seconds")

    signal.signal(signal.SIGALRM, too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    seed, accepted, faults = int(first_seed), 0, set()
    deadline = time.monotonic() + float(seconds)
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            signal.alarm(10)
            try:
                accepted += run_case(target, seed, folder)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                own = [one for one in frames if "/nq/" in one.filename] or frames
                place = f"{os.path.relpath(own[-1].filename)}:{own[-1].lineno}"
                fault = f"{type(error).__name__} at {place}"
                if fault not in faults:
                    print(f"seed {seed}: {fault}: {ascii(str(error))[:200]}", flush=True)
                faults.add(fault)
            seed += 1
    signal.alarm(0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    cases = seed - int(first_seed)
    print(f"{target}: {cases:,} cases, {accepted:,} accepted, {len(faults)} faults, {peak} MiB")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
