"""An ensemble's evidence: from its cascade's proposer, then its members, then its combiner."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nq.answers import outputs
from nq.answers.evidence import Evidence
from nq.data.example import Span
from nq.inference.model_folder import ModelFolder
from nq.recipes.recipe import Ensemble, Recipe
from nq.system.errors import NqError

Shortlist = Mapping[int, Sequence[Span]]  # for each example id, the only candidates to read


class Collector(abc.ABC):
    """Gathers evidence on some pages."""

    @abc.abstractmethod
    def evidence(
        self, folder: ModelFolder, shortlist: Shortlist | None = None
    ) -> Iterable[Evidence]:
        """One for each page. It can be iterated more than once."""

    def combined(self, folder: ModelFolder, shortlist: Shortlist | None) -> Iterator[Evidence]:
        return map(_ensemble(folder).blend.combiner.combine, self.members(folder, shortlist))

    def members(
        self, folder: ModelFolder, outer: Shortlist | None = None
    ) -> Iterator[tuple[Evidence, ...]]:
        """For each question, each member's evidence with that member's own answer."""
        shortlist = self.shortlist(folder, outer)
        ensemble, streams = _ensemble(folder), []
        for name in ensemble.members:
            member = folder.members[name]
            if name == ensemble.reviewer:
                evidence = self._verdicts(member, folder.members[ensemble.members[0]], shortlist)
            elif name == ensemble.proposer and ensemble.blend.combiner.TAKES_ALL_PROPOSALS:
                evidence = self.evidence(_listing(member, ensemble.candidates_kept), outer)
            else:
                evidence = self.evidence(member, shortlist)
            streams.append(outputs.with_answers(evidence, member.decider))
        return zip(*streams, strict=True)

    def _verdicts(
        self, reviewer: ModelFolder, first: ModelFolder, shortlist: Shortlist | None
    ) -> Iterable[Evidence]:
        """As `evidence`, for a second look at the answers of `first`."""
        raise NqError(f"{type(self).__name__} cannot take a second look")

    def shortlist(self, folder: ModelFolder, outer: Shortlist | None = None) -> Shortlist | None:
        """The candidates that survive an ensemble's cascade."""
        ensemble = _ensemble(folder)
        if not ensemble.proposer:
            return outer
        proposer = _listing(folder.members[ensemble.proposer], ensemble.candidates_kept)
        gap = ensemble.max_score_gap or float("inf")
        return {
            int(one.example_id): [
                long.candidate.span
                for long in one.longs[: ensemble.candidates_kept]
                if one.longs[0].score - long.score <= gap
            ]
            for one in self.evidence(proposer, outer)
        }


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
