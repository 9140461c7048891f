"""The one decision of whether stored work is up to date, and the reasons if it is not."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping

from nq.config import describe
from nq.system import console
from nq.system.errors import Damaged
from nq.system.stored import Stamp

_HASH = re.compile("[0-9a-f]{16}")
_MOST_REASONS = 4


@dataclasses.dataclass(frozen=True)
class Work:
    """A result in a folder, such as records, weights or answers, and all that it depends on.

    Each input is keyed by what a message calls it: `Training.epochs`, `--dev`, "the records".
    """

    stamp: Stamp  # the folder, and the inputs that no stored fingerprint covers
    wanted: Mapping[str, str]
    # The inputs as the folder's own files record them, or None if it holds no such work
    read: Callable[[], Mapping[str, str] | None]
    check_files: Callable[[], object] = lambda: None  # It is called only if the inputs agree.

    def changes(self) -> list[str]:
        """Why the stored work cannot be used. Empty if it can, or if there is none.

        Damage is a reason too. Where it must be refused, read the file before making the Work.
        """
        try:
            if self._stored is None:
                return []
            changes = self.stamp.changes() or _differences(self._stored, self.wanted)
            if not changes:
                self.check_files()
        except Damaged as error:
            return [error.summary]
        return changes

    def is_up_to_date(self, otherwise: str) -> bool:
        """For work that is done again in place. A notice gives the reasons, then `otherwise`."""
        if changes := self.changes():
            console.notice(f"{reasons(changes)}, so {otherwise}")
        return not changes and self._stored is not None

    @functools.cached_property
    def _stored(self) -> Mapping[str, str] | None:
        return self.read()


def reasons(changes: list[str]) -> str:
    return "; ".join(changes[:_MOST_REASONS])


def _differences(stored: Mapping[str, str], wanted: Mapping[str, str]) -> list[str]:
    """A setting is shown with its two values. Those of a hash would tell a reader nothing."""
    hashed = [
        key
        for key in stored.keys() & wanted.keys()
        if _HASH.match(stored[key]) or _HASH.match(wanted[key])
    ]
    settings = ({key: side[key] for key in side if key not in hashed} for side in (stored, wanted))
    changed = [f"{key} changed" for key in sorted(hashed) if stored[key] != wanted[key]]
    return describe.differences(*settings) + changed
