"""The BeforeAndAfter stage: did training give better answers than no training?"""

import os
from collections.abc import Mapping, Sequence

import msgspec

from nq.answers.evidence import Answer
from nq.answers.scoring import evaluation, intervals
from nq.answers.scoring.text_scores import TextScores
from nq.config.parts import configurable
from nq.inference.collector import Collector
from nq.inference.journal import journals_for
from nq.inference.predicting import OnDisk
from nq.pipeline.stages.base import ModelStage, RunContext, Stage
from nq.pipeline.stages.combine import Combine
from nq.system import console, files, stored

_FORMAT_VERSION = 1
_RESULT = "exact_match.json"
_FOLDS = 5


class _Result(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    questions: int
    yes_no_questions: int  # left out, unless there are no others
    before: float
    after: float
    low: float  # the 95% interval of the gain
    high: float
    trained_on: int = 0  # of all the questions
    with_yes_no: tuple[float, float] | None = None  # before and after, if any were left out


@configurable
class BeforeAndAfter(Stage):
    """Compares two models' exact match on dev, or on the held-out questions.

    Each model's thresholds are cross-validated, so that neither is scored on what it was fitted on.
    Questions with a yes or a no are left out, since always saying yes would gain on them.
    """

    name: str = "comparison"
    before: str = "untrained"
    after: str = "model"

    @property
    def inputs(self) -> dict:
        return dict.fromkeys((self.before, self.after), (ModelStage, Combine))

    @property
    def reads(self) -> tuple[str, ...]:
        return ("dev",)

    def check_ready(self, context: RunContext) -> None:
        """A run without dev goes without it."""

    def run(self, context: RunContext) -> None:
        if self._can_judge(context):
            super().run(context)

    def _can_judge(self, context: RunContext) -> bool:
        """If not, it says so."""
        if context.dev and len(context.dev.gold) > 1:
            return True
        console.notice("there are too few questions in --dev or held out to judge training by")
        return False

    def work(self, context: RunContext) -> None:
        assert context.dev
        folder, source = context.folder(self.name), context.dev.source
        models = [context.model(name) for name in (self.before, self.after)]
        answers: list[dict[int, Answer]] = []
        known = 0
        with journals_for(folder, context.device.num_workers == 1) as journals:
            unchanged = [model.fingerprint for model in models]
            collector = Collector(OnDisk(source, context.device, journals, unchanged))
            for model in models:
                evidence = list(collector.evidence(model))
                known = max(known, intervals.count_trained_on(evidence))
                found = model.decider.answers_by_folds(
                    evidence, context.dev.labels(evidence), _FOLDS
                )
                answers.append(
                    dict(
                        zip((int(question.example_id) for question in evidence), found, strict=True)
                    )
                )
        gold, texts = evaluation.as_words(source, answers)
        result = msgspec.structs.replace(_compared(gold, *texts), trained_on=known)
        context.device.on_chief(lambda: stored.write(os.path.join(folder, _RESULT), result))

    def _result(self, context: RunContext) -> _Result | None:
        path = os.path.join(context.folder(self.name), _RESULT)
        is_judged = context.dev and len(context.dev.gold) > 1 and files.exists(path)
        return stored.read(path, _Result, _FORMAT_VERSION) if is_judged else None

    def dev_figures(self, context: RunContext) -> dict[str, float]:
        if not (result := self._result(context)):
            return {}
        return {"exact-match": result.after, "exact-match-untrained": result.before}

    def conclusion(self, context: RunContext) -> str | None:
        if not (result := self._result(context)):
            return None
        is_known = context.model(self.after).trained_questions()  # Earlier models have no list.
        seen = (
            "that it was not trained on" if is_known else "of dev, which may have twins in training"
        )
        if result.trained_on:
            verdict = "This is no fair test of training"
            seen = f"({result.trained_on:,} trained on)"
        elif result.low > 0:
            verdict = "Training beat no training"
        elif result.high < 0:
            verdict = f"Training did worse than {context.folder(self.before)}"
        else:
            verdict = "These questions cannot tell training from no training; more would help"
        if result.yes_no_questions:
            seen += f", leaving out {result.yes_no_questions:,} with yes or no"
        return (
            f"{verdict}. Exact match is {result.after:.3f} with training and {result.before:.3f}"
            f" without, on {result.questions:,} questions {seen}. The difference is"
            f" {result.low:+.3f} to {result.high:+.3f}, with 95% confidence."
        )


def _compared(
    gold: Mapping[int, Sequence[str]], before: Mapping[int, str], after: Mapping[int, str]
) -> _Result:
    is_yes_no = TextScores.of(gold, before).is_yes_no
    kept = {
        key: gold[key] for key, skipped in zip(gold, is_yes_no, strict=True) if not skipped
    } or gold
    old, new = (TextScores.of(kept, texts) for texts in (before, after))
    gain = intervals.compare(new, old)["exact-match"]
    whole = [float(TextScores.of(gold, texts).exact.mean()) for texts in (before, after)]
    return _Result(
        with_yes_no=(whole[0], whole[1]) if len(kept) < len(gold) else None,
        questions=len(kept),
        yes_no_questions=len(gold) - len(kept),
        before=float(old.exact.mean()),
        after=float(new.exact.mean()),
        low=gain.low,
        high=gain.high,
    )
