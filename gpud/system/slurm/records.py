"""What the ledger holds for Slurm."""

from __future__ import annotations

from gpud.core.records import Pending, Record, Stored
from gpud.system.slurm.spec import RESOURCE


class SlurmRecord(Record):
    outlasted: tuple[str, ...] = ()
    """The jobs that a drain gave up on."""
    timeout: float | None = None
    """The one that this drain had."""
    strays: tuple[str, ...] = ()
    """The GPU processes that have outlived their jobs, and so would outlive a drain."""


class PendingUndrain(Pending):
    """The node has one drain, and one of these for each resource that needs it: the subject."""

    action = "undrain"

    since: float

    @classmethod
    def fields_of_note(cls, note: str) -> Stored:
        return {"since": note}


class PendingSlurmdRestart(Pending):
    action = "restart"

    started: str = ""
    """The start time of the slurmd that knows only the old devices."""
    restored_under: tuple[str, ...] = ()
    """Where devices only came back, the slurmd processes of that time. Any later one has them."""

    @classmethod
    def fields_of_note(cls, note: str) -> Stored:
        return {"started": note}


RESTART_SLURMD = PendingSlurmdRestart.id_for(RESOURCE)
