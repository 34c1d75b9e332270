"""What the ledger holds for a mount."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict

from gpud.core.records import Record


class Origin(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    mount: str
    """The boot, and the mount's id in it."""
    settings: dict[str, str]


class Found(BaseModel):
    """The mount point when gpud first saw it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    lines: tuple[str, ...] = ()
    private_copy: str | None = None
    """In place of `lines`, where not everyone may read them. It is made before they change."""
    mounted: bool = False
    unlisted: str | None = None
    """A mount that had no line, written as one."""


class MountRecord(Record):
    created: bool = False
    line: str | None = None
    """The one that gpud wrote."""
    before: dict[str, str] | None = None
    """The settings of the line that it replaced, which tell a dropped option from a default."""
    origin: Origin | None = None
    tried: str | None = None
    """What the last fresh mount asked for."""
    got: list[str] | None = None
    """What it came out as."""
    uncovered: bool | list[str] = False
    """The files that an unmount brought to light. True if they could not be listed."""
    found: Found | None = None
    removed: bool = False
    """gpud has unmounted it or removed its line, for `state = "absent"`."""
    was_mounted: bool | None = None
    """Before gpud mounted or unmounted it. An entry that says "present" clears this."""

    @property
    def is_in_use(self) -> bool:
        """gpud has written its line or mounted it, and has not removed it since."""
        return bool(self.model_fields_set - {"found", "removed", "was_mounted"})

    @property
    def first_found(self) -> Found | None:
        """Of a record from 0.2.0, that is known only if gpud added the mount."""
        return self.found or (Found() if self.created else None)
