"""The node's drain: whose it is, who needs it, and how long it may last."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from gpud.core.context import Context
from gpud.system.slurm.jobs import Slurm
from gpud.system.slurm.node import SlurmNode
from gpud.system.slurm.records import PendingSlurmdRestart, PendingUndrain, SlurmRecord
from gpud.system.slurm.spec import RESOURCE, settings

REASON = "gpud-reconcile: changing the GPUs"
# Slurm appends these to a reason. UNDRAIN leaves the DOWN that comes with some of them.
_APPENDED = "Not responding|Node unexpectedly rebooted|reboot (issued|complete|timed out)"
_OUR_REASON = re.compile(rf"{re.escape(REASON)}( : ({_APPENDED}))*")
# Slurm's own words for a registration with the wrong number of a GRES.
_COUNTS = "reported lower than configured|too low|changed and jobs are using them"
_COUNT_REASON = re.compile(rf"gres/\S+ count ({_COUNTS}) \(\d+ (<|!=) \d+\)( : ({_APPENDED}))*")


@dataclass(frozen=True)
class Drain:
    node: SlurmNode
    slurm: Slurm
    context: Context

    @cached_property
    def needs(self) -> list[PendingUndrain]:
        return self.context.ledger.find_all(PendingUndrain, RESOURCE)

    @property
    def since(self) -> float:
        return min((need.since for need in self.needs), default=self.slurm.read_at)

    def need_of(self, resource: str, since: float) -> PendingUndrain:
        return PendingUndrain(resource=RESOURCE, subject=resource, since=since)

    @property
    def pending_restart(self) -> PendingSlurmdRestart:
        return PendingSlurmdRestart(resource=RESOURCE, started=self.node.slurmd_started)

    @property
    def overwritten(self) -> bool:
        """Slurm puts this in place of any reason, so it may have replaced a person's too."""
        by_slurm = _COUNT_REASON.fullmatch(self.node.reason) is not None
        return bool(self.needs) and self.node.out_of_service and by_slurm

    @property
    def ours(self) -> bool:
        reclaimed = self.overwritten and settings(self.context).reclaim_drain
        signed = _OUR_REASON.fullmatch(self.node.reason) is not None
        return "DRAIN" in self.node.flags and (signed or reclaimed)

    @property
    def foreign(self) -> bool:
        return self.node.out_of_service and not self.ours

    @property
    def under_way(self) -> bool:
        """The consent that began it also covers finishing it."""
        return bool(self.needs) and (self.ours or self.overwritten)

    @property
    def deadline(self) -> float:
        return self.since + settings(self.context).drain_timeout

    @property
    def timed_out(self) -> bool:
        return self.ours and bool(self.slurm.jobs) and self.slurm.read_at > self.deadline

    @property
    def outlasting(self) -> tuple[str, ...]:
        """The jobs that a drain has waited for in vain. Another one would fare no better."""
        if self.timed_out:
            return self.slurm.jobs
        record = self.context.ledger.record(SlurmRecord, RESOURCE)
        if record.timeout != settings(self.context).drain_timeout:
            return ()
        return tuple(job for job in self.slurm.jobs if job in record.outlasted)
