"""`[[unit]]`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from gpud.core.spec import Entry, Finding, Flag, Keyword
from gpud.kinds.systemd import dropins
from gpud.kinds.systemd.spec import Override, UnitName

MIG_MANAGER = "nvidia-mig-manager.service"


class UnitEntry(Entry):
    """A systemd unit that is already installed."""

    section = "unit"

    name: UnitName
    state: Annotated[Literal["running", "stopped", "absent"], Keyword] | None = Field(
        default=None, description='Not managed if left out; "absent" removes gpud\'s drop-in'
    )
    enabled: Flag | None = Field(
        default=None, description="Started at boot; not managed if left out"
    )
    override: Override = ()

    def findings(self) -> Iterator[Finding]:
        if self.state == "absent" and self.override:
            yield Finding("override", 'state = "absent" removes the drop-in; remove one of the two')

    def claims(self) -> list[str]:
        return [self.name, dropins.path_for(self.name)]
