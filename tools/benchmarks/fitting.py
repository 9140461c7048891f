"""nq.tune and nq.ensemble, on made-up evidence about real pages' candidates."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.harness import run_command
from nq.answers.decide import Decider
from nq.answers.evidence import Candidate, Evidence, LongEvidence, ShortEvidence, encode
from nq.data.example import Example, Span
from nq.pipeline.estimates.preflight import NQ_DEV_PAGES

NOISES = (1.6, 0.8, 2.4, 1.2, 2.0)  # of each member's logits
_CANDIDATES, _SPANS = 30, 4  # what a page's members choose from: candidates, and spans in each
_NULL_LOGIT = 6.0

Pool = tuple[int, list[LongEvidence], list[ShortEvidence]]  # first, the page's candidate count


def commands(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    write_inputs(pages, NQ_DEV_PAGES, scratch / "inputs")
    gold, *members = (scratch / "inputs" / name for name in _file_names())
    jobs = {
        "tune": [f"--evidence={members[1]}"],
        "ensemble": ["--fit_weights", *(f"--evidence={path}" for path in members)],
    }
    for name, flags in jobs.items():
        elapsed, peak = run_command(
            name, f"--gold={gold}", *flags, f"--output_dir={scratch}/{name}"
        )
        yield f"{name}, {NQ_DEV_PAGES:,} questions: {elapsed:.1f} s and {peak:,} MiB"


def write_inputs(pages: Sequence[Example], count: int, folder: Path) -> None:
    """A question at a time, since a child's peak memory starts from this process's."""
    rng = np.random.default_rng(0)
    pools = [_pool(page, rng) for page in pages if len(page.candidates) >= 10]
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        gold, *members = (stack.enter_context((folder / name).open("wb")) for name in _file_names())
        for number, pool in zip(range(count), itertools.cycle(pools)):
            _, longs, shorts = pool
            # What all members see: [candidates, 1 + spans], a candidate and then its spans.
            shared = rng.normal(0, 1.5, (len(longs), 1 + _SPANS))
            right, kind = rng.integers(len(longs)), rng.choice(3, p=(0.45, 0.15, 0.4))
            shared[right, :kind] += 6  # no answer, a long one, or both
            answers = [longs[right].candidate.span, shorts[right * _SPANS].spans[0]][:kind]
            labels = [_annotation(*answers[: 2 * (rng.random() < 0.7)]) for _ in range(5)]
            gold.write(json.dumps({"example_id": number, "annotations": labels}).encode() + b"\n")
            for file, noise in zip(members, NOISES, strict=True):
                logits = shared + rng.normal(0, noise, shared.shape)
                file.write(encode(_evidence(number, pool, logits, rng)))


def _file_names() -> list[str]:
    return ["gold.jsonl", *(f"member{number}.jsonl" for number in range(len(NOISES)))]


def _pool(page: Example, rng: np.random.Generator) -> Pool:
    def around(span: Span) -> list[Candidate]:
        return [Candidate(i, candidates.span(i), page.tag(i)) for i in candidates.around(span)]

    candidates, longs, shorts = page.candidates, [], []
    for index in rng.permutation(len(candidates))[:_CANDIDATES].tolist():
        own = Candidate(index, candidates.span(index), page.tag(index))
        parents = list(itertools.takewhile(own.__ne__, around(own.span)))
        parent, top_level = parents[-1] if parents else None, parents[0] if parents[1:] else None
        longs.append(
            LongEvidence(
                candidate=own, parent=parent, top_level=top_level, score=0, logit=0, probability=0
            )
        )
        for start in rng.integers(*own.span, _SPANS).tolist():
            span = Span(start, min(own.span.end, start + int(rng.integers(1, 9))))
            text, within = " ".join(page.words[span.start : span.end]), tuple(around(span))
            shorts.append(
                ShortEvidence(spans=(span,), text=text, within=within, score=0, probability=0)
            )
    return len(candidates), longs, shorts


def _annotation(long: Span | None = None, short: Span | None = None) -> dict:
    def place(span: Span | None) -> dict[str, int]:
        return dict(zip(("start_token", "end_token"), span or (-1, -1), strict=True))

    shorts = [place(short)] if short else []
    return {"long_answer": place(long), "short_answers": shorts, "yes_no_answer": "NONE"}


def _evidence(number: int, pool: Pool, logits: np.ndarray, rng: np.random.Generator) -> Evidence:
    """As the default decoder lists it: 10 candidates, 10 spans, and 2 more in each candidate."""
    count, longs, shorts = pool
    long, short = logits[:, 0], (logits[:, 1:] + logits[:, :1] / 2).ravel()
    best_longs = np.argsort(-long)[:10]
    inside = np.argsort(-logits[best_longs, 1:])[:, :2] + _SPANS * best_longs[:, None]
    best_shorts = np.union1d(np.argsort(-short)[:10], inside)
    best_shorts = best_shorts[np.argsort(-short[best_shorts])]
    scores, shares = _against_null(long, best_longs)
    long_figures = {"score": scores, "logit": scores + _NULL_LOGIT, "probability": shares}
    scores, shares = _against_null(short, best_shorts)
    short_figures = {"score": scores, "probability": shares}
    for edge, offset in zip(("start", "end"), rng.normal() * np.array([1, -1]), strict=True):
        short_figures[f"{edge}_logit"] = (scores + _NULL_LOGIT) / 2 + offset
        short_figures[f"{edge}_probability"] = np.sqrt(shares)
        short_figures[f"null_{edge}_logit"] = _NULL_LOGIT / 2 + rng.normal(0, 0.3, len(scores))
    evidence = Evidence(
        example_id=str(number),
        question="which of these is the answer to the question",
        read=(Span(0, count),),
        longs=_filled([longs[i] for i in best_longs], long_figures, rng),
        shorts=_filled([shorts[i] for i in best_shorts], short_figures, rng),
    )
    return msgspec.structs.replace(evidence, answer=Decider().decide([evidence])[0])


def _against_null(logits: np.ndarray, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores and probabilities of those listed."""
    scores = logits - _NULL_LOGIT
    return scores[listed], np.exp(scores[listed]) / (1 + np.exp(scores).sum())


def _filled(answers: list, figures: dict[str, np.ndarray], rng: np.random.Generator) -> tuple:
    types = rng.normal((0, -4, -4, 0, -1), 1, (len(answers), 5))
    types[:, 0] -= figures["score"]
    values = np.column_stack([*figures.values(), types])  # [answers, figures + 5]
    scale = 10 ** (6 - np.floor(np.log10(np.abs(values))))  # for seven digits
    return tuple(
        msgspec.structs.replace(
            answer, **dict(zip(figures, row, strict=False)), type_logits=tuple(row[-5:])
        )
        for answer, row in zip(answers, (np.round(values * scale) / scale).tolist(), strict=True)
    )
