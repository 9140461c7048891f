"""What a folder's work was made from besides its settings and pages: a user's code, say.

No fingerprint covers these, so work that was stored without a stamp stays valid. It gets one when
it is next used.
"""

import contextlib
import dataclasses
import os
from collections.abc import Mapping

import msgspec

from nq.system import files, stored
from nq.system.errors import Damaged

FILE_NAME, _FORMAT_VERSION = ".made-from.json", 1


class _Stamps(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    by_work: dict[str, dict[str, str]] = {}


@dataclasses.dataclass(frozen=True)
class Stamp:
    folder: str
    work: str  # A folder may hold several kinds.
    checksums: Mapping[str, str]  # by what a message calls each thing

    def changes(self) -> list[str]:
        before = self._read().get(self.work, {})
        changed = (name for name, now in self.checksums.items() if before.get(name, now) != now)
        return [f"{name} has changed" for name in changed]

    def write(self) -> None:
        stamps = self._read()
        if stamps.get(self.work) != self.checksums:
            document = _Stamps(by_work=stamps | {self.work: dict(self.checksums)})
            stored.write(os.path.join(self.folder, FILE_NAME), document)

    def confirm(self) -> None:
        """For work that is found up to date."""
        if self.checksums:
            self.write()

    def _read(self) -> dict[str, dict[str, str]]:
        with contextlib.suppress(Damaged):
            if files.exists(path := os.path.join(self.folder, FILE_NAME)):
                return stored.read(path, _Stamps, _FORMAT_VERSION).by_work
        return {}
