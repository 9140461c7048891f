"""Scores and the error report, from stored answers and with no model."""

import os

from nq.answers.output_files import EVIDENCE, PREDICTIONS
from nq.answers.scoring.evaluation import evaluate_files
from nq.api import _calls
from nq.api._inputs import Path, Questions, Reading, path
from nq.api._results import PredictResult, RunResult, Scores
from nq.system import console, files
from nq.system.errors import NqError
from nq.system.overwriting import Results

Answers = Path | PredictResult | RunResult


@_calls.entry_point
def evaluate(
    gold: Questions,
    predictions: Answers,
    *,
    compare_to: Answers | None = None,
    max_examples: int | None = None,
    skip_bad_records: bool = False,
) -> Scores:
    """Scores a file of answers. With `compare_to`, also its paired difference from another."""
    source = Reading(max_examples, None, skip_bad_records).source("gold", gold)
    return Scores(evaluate_files(source, _files(PREDICTIONS, predictions, compare_to)))


@_calls.entry_point
def report(
    gold: Questions,
    evidence: Answers,
    output: Path,
    *,
    compare_to: Answers | None = None,
    max_examples: int | None = None,
    skip_bad_records: bool = False,
) -> str:
    """Writes one HTML file of scores and errors, and returns its path."""
    from nq.reporting.report import is_report, report_contents, report_page

    source = Reading(max_examples, None, skip_bad_records).source("gold", gold)
    paths, target = _files(EVIDENCE, evidence, compare_to), path(output)
    if os.path.realpath(target) in map(os.path.realpath, (*source.paths, *paths)):
        raise NqError.at(target, "is one of the inputs", "choose another --output")
    folder, name = os.path.split(target)
    result = Results(folder, "report", [name], is_report)
    result.check()
    result.write(report_page(report_contents(source, paths)))
    console.say(f"Wrote {target}")
    return target


def _files(name: str, first: Answers, second: Answers | None) -> list[str]:
    if second is None or (isinstance(second, str) and not second):  # as from --compare_to=
        return [_file(name, first)]
    return [_file(name, first), _file(name, second)]


def _file(name: str, given: Answers) -> str:
    """A result or an output folder stands for its file of that name."""
    given = given.test if isinstance(given, RunResult) else given
    found = given.output_dir if isinstance(given, PredictResult) else path(given)
    return os.path.join(found, name) if files.is_folder(found) else found
