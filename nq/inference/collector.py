"""A model's evidence. For an ensemble: its cascade's proposer, its members, then its combiner."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nq.answers import outputs
from nq.answers.evidence import Evidence
from nq.data.example import Example, Span
from nq.data.readers.reading import Source, read_examples
from nq.inference import second_look
from nq.inference.model_folder import ModelFolder
from nq.recipes.recipe import Ensemble, Recipe

Shortlist = Mapping[int, Sequence[Span]]  # for each example id, the only candidates to read
Pages = Source | Sequence[Example]
# From the pages, and how many of them to skip, to the evidence on the rest. It may be encoded.
Produce = Callable[[Pages, int], Iterable[Evidence | bytes]]


class Job(NamedTuple):
    """One model's pass over the pages."""

    model: ModelFolder
    shortlist: Shortlist | None
    reviewed: ModelFolder | None = None  # in a second look, the model whose answers it judges


class Store(abc.ABC):
    """Where a Collector's pages come from, and where its evidence and loaded models are kept."""

    @abc.abstractmethod
    def evidence(self, job: Job, produce: Produce) -> Iterable[Evidence]:
        """Calls `produce` for whatever it does not hold yet."""

    @abc.abstractmethod
    def predictor(self, job: Job) -> Any:
        """The job's model, loaded as a Predictor."""


@dataclasses.dataclass(frozen=True)
class Collector:
    """Gathers evidence on some pages, from a single model or an ensemble."""

    store: Store

    def evidence(
        self, folder: ModelFolder, shortlist: Shortlist | None = None
    ) -> Iterable[Evidence]:
        """One for each page. It can be iterated more than once."""
        job = Job(folder, shortlist)

        def produce(pages: Pages, skip: int) -> Iterable[Evidence | bytes]:
            if isinstance(folder.config, Ensemble):
                combine = folder.config.blend.combiner.combine
                return itertools.islice(map(combine, self.members(folder, shortlist)), skip, None)
            predictor = self.store.predictor(job)
            return predictor.evidence(pages, skip, shortlist, as_json=isinstance(pages, Source))

        return self.store.evidence(job, produce)

    def members(
        self, folder: ModelFolder, outer: Shortlist | None = None
    ) -> Iterator[tuple[Evidence, ...]]:
        """For each question, each member's evidence with that member's own answer."""
        shortlist = self.shortlist(folder, outer)
        ensemble, streams = _ensemble(folder), []
        for name in ensemble.members:
            member = folder.members[name]
            if name == ensemble.reviewer:
                evidence = self._second_look(member, folder.members[ensemble.members[0]], shortlist)
            elif name == ensemble.proposer and ensemble.blend.combiner.TAKES_ALL_PROPOSALS:
                evidence = self.evidence(_listing(member, ensemble.candidates_kept), outer)
            else:
                evidence = self.evidence(member, shortlist)
            streams.append(outputs.with_answers(evidence, member.decider))
        return zip(*streams, strict=True)

    def shortlist(self, folder: ModelFolder, outer: Shortlist | None = None) -> Shortlist | None:
        """The candidates that survive an ensemble's cascade."""
        ensemble = _ensemble(folder)
        if not ensemble.proposer:
            return outer
        proposer = _listing(folder.members[ensemble.proposer], ensemble.candidates_kept)
        gap = ensemble.max_score_gap or float("inf")
        return {
            int(proposal.example_id): [
                long.candidate.span
                for long in proposal.longs[: ensemble.candidates_kept]
                if proposal.longs[0].score - long.score <= gap
            ]
            for proposal in self.evidence(proposer, outer)
        }

    def _second_look(
        self, reviewer: ModelFolder, first: ModelFolder, shortlist: Shortlist | None
    ) -> Iterable[Evidence]:
        """As `evidence`, for the reviewer's verdicts on the answers of `first`."""
        job, first_evidence = Job(reviewer, shortlist, first), self.evidence(first, shortlist)

        def produce(pages: Pages, skip: int) -> Iterable[Evidence]:
            read = self.store.predictor(job).evidence
            examples = read_examples(pages, "Looking again") if isinstance(pages, Source) else pages
            answered = outputs.with_answers(first_evidence, first.decider)
            proposed = itertools.islice(zip(examples, answered, strict=True), skip, None)
            return second_look.verdicts(proposed, read, reviewer.recipe.max_length)

        return self.store.evidence(job, produce)


def _ensemble(folder: ModelFolder) -> Ensemble:
    assert isinstance(folder.config, Ensemble)
    return folder.config


def _listing(folder: ModelFolder, candidates: int) -> ModelFolder:
    """The same model, set to list at least this many candidates."""
    if not isinstance(folder.config, Recipe):
        members = {name: _listing(member, candidates) for name, member in folder.members.items()}
        return dataclasses.replace(folder, members=members)
    decoder = folder.config.decoder
    decoder = dataclasses.replace(decoder, max_candidates=max(decoder.max_candidates, candidates))
    return dataclasses.replace(folder, config=dataclasses.replace(folder.config, decoder=decoder))
