"""Copies of a part of a file that may hold a secret, which the ledger must not."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.system.writing import backup_path, digest


def private_copy_path(context: Context, path: str, subject: object) -> str:
    """A new name each time, so that a copy of something long forgotten is never put back."""
    return f"{backup_path(context, path)}.found-{digest(f'{subject} {context.began}')}"


@dataclass(frozen=True)
class KeepPrivately:
    """A copy that is there is kept, since it is of what gpud first found."""

    path: str
    text: str = field(repr=False)

    def run(self, host: Host) -> None:
        if host.stat(self.path) is None:
            host.write_text(self.path, self.text, mode=0o600)
