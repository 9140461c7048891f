"""Whole commands, each in a process of its own."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import nq
from benchmarks.harness import NEW_WORDS, repeated, run_command, write_pages
from benchmarks.prediction import small_model
from nq.data.example import Example
from nq.data.readers import formats
from nq.pipeline.estimates.preflight import NQ_DEV_PAGES


def start_up(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    modules = Path(nq.__file__).parent.glob("*.py")
    names = [path.stem for path in modules if "COMMAND.run" in path.read_text()]
    slowest = max(run_command(name, "--help")[0] for name in names)
    yield f"the slowest --help of {len(names)}: {slowest:.2f} s"
    flags = _scoring_files(pages, NQ_DEV_PAGES, scratch)
    took, _ = run_command("evaluate", *flags)
    yield f"evaluate on {NQ_DEV_PAGES:,} questions' labels: {took:.2f} s"


def scaling(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Start-up is the time for one page, and is taken off."""
    pages = sorted(pages, key=lambda page: not page.label.long)
    models = {"predict": "best", "mine": "first_place"}
    sizes = {"create_tfrecords": 1000, "predict": 400, "mine": 400, "evaluate": NQ_DEV_PAGES}
    for name, size in sizes.items():
        results = []
        model = (
            [f"--model_dir={small_model(models[name], pages, scratch)}"] if name in models else []
        )
        for count in (1, size, 10 * size):
            if name == "evaluate":
                flags = _scoring_files(pages, count, scratch)
            else:
                path = write_pages(scratch / "pages", repeated(pages, count, NEW_WORDS))
                flags = [
                    f"--input={path}",
                    f"--output_dir={scratch}/{name}{count}",
                    "--num_workers=1",
                ]
            results.append(run_command(name, *flags, *model))
        (start, _), (small, low), (large, high) = results
        yield (
            f"{name}, {size:,} and {10 * size:,}: {small - start:.1f} and {large - start:.1f} s"
            f" after {start:.1f} s of start-up; {low:,} and {high:,} MiB"
        )


def _scoring_files(pages: Sequence[Example], count: int, scratch: Path) -> list[str]:
    """Gold with five annotators and no pages, and its first labels as predictions."""
    labels = [json.loads(formats.to_kaggle_json(page))["annotations"] for page in pages]
    gold = [
        {"example_id": n, "annotations": (labels[n % len(pages)] * 5)[:5]} for n in range(count)
    ]
    predictions = [
        {"example_id": n, "long_answer_score": n, "short_answers_score": n}
        | record["annotations"][0]
        for n, record in enumerate(gold)
    ]
    (scratch / "gold").write_text("\n".join(map(json.dumps, gold)))
    (scratch / "predictions").write_text(json.dumps({"predictions": predictions}))
    return [f"--gold={scratch}/gold", f"--predictions={scratch}/predictions"]
