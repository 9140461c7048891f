"""Says beside a score how many of its questions the model was trained on."""

from collections.abc import Iterable, Mapping

from nq.answers.evidence import Evidence

# Among figures, only where they are not 0. The second is for the file that is compared with.
TRAINED_ON, _ = TRAINED_ON_KEYS = ("trained-on", "compared-trained-on")


def count(evidence: Iterable[Evidence]) -> int:
    return sum(bool(one.is_trained_on) for one in evidence)


def as_figure(questions: int) -> dict[str, float]:
    return {TRAINED_ON: questions} if questions else {}


def label(title: str, questions: float) -> str:
    return f"{title} ({questions:,.0f} trained on)" if questions else title


def header(title: str, figures: Mapping[str, float]) -> str:
    return label(title, figures.get(TRAINED_ON, 0))


def difference_header(figures: Mapping[str, float]) -> str:
    own, other = (figures.get(key, 0) for key in TRAINED_ON_KEYS)
    title = "Minus the other file"
    return f"{title} ({own:,.0f} and {other:,.0f} trained on)" if own or other else title
