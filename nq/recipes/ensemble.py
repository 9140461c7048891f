"""An ensemble: which models answer together, and how their evidence is combined."""

import re

from nq.answers.blend import Blend
from nq.config.parts import Count, Part, Positive, configurable, new_setting
from nq.system.errors import NqError

PLAIN_NAME = re.compile(r"\w[\w-]*")  # of a stage, and so of its folder


@configurable
class Ensemble(Part):
    members: tuple[str, ...]
    blend: Blend = Blend()
    # A cascade: the proposer ranks all candidates, and the members read only its best.
    proposer: str | None = None
    candidates_kept: Count = 5
    max_score_gap: Positive | None = None  # They skip any that trails the best by more.
    # The member that takes a second look: it reads the first member's answers, and not the pages.
    reviewer: str | None = new_setting(None)

    def check(self) -> None:
        if not self.members or len(set(self.members)) < len(self.members):
            raise NqError("Ensemble.members needs one or more distinct names")
        if not all(map(PLAIN_NAME.fullmatch, self.models)):  # They name folders.
            raise NqError("Ensemble.members and Ensemble.proposer must be plain words")
        if self.reviewer and self.reviewer not in self.members[1:]:
            raise NqError("Ensemble.reviewer must be among Ensemble.members, and not the first")
        self.blend.combiner.check_members(len(self.members))

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.proposer, *self.members))))
