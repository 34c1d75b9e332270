"""Whose drain it is, and what gpud owes for one of its own.

Debts of `slurm`: "undrain RESOURCE" for each resource that it was drained for, noted with the
time; and "restart" of slurmd, noted with that daemon's start time.
Its record: `outlasted`, the jobs that a drain gave up on, and the `timeout` that it had; and
`strays`, the processes that have outlived their jobs.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from gpud.core.kind import Context
from gpud.core.steps import Debt
from gpud.system.slurm.jobs import Slurm
from gpud.system.slurm.node import SlurmNode
from gpud.system.slurm.spec import RESOURCE, settings

REASON = "gpud-reconcile: changing the GPUs"
# Slurm appends these to a reason. UNDRAIN leaves the DOWN that comes with some of them.
_APPENDED = "Not responding|Node unexpectedly rebooted|reboot (issued|complete|timed out)"
_OUR_REASON = re.compile(rf"{re.escape(REASON)}( : ({_APPENDED}))*")
RESTART = Debt(RESOURCE, "restart")
STILL_NEEDED = "drain still needed"
"""Withheld by each resource that waits for the jobs to end."""
CAN_RETURN = "node can return to service"
"""Withheld where it is known beforehand that a changed node could not be undrained."""


def undrain_debt(resource: str, since: float) -> Debt:
    return Debt(RESOURCE, f"undrain {resource}", f"{since:.0f}")


@dataclass(frozen=True)
class Drain:
    node: SlurmNode
    slurm: Slurm
    context: Context

    @property
    def debts(self) -> tuple[Debt, ...]:
        owed = [debt for debt in self.context.ledger.debts if debt.resource == RESOURCE]
        return tuple(debt for debt in owed if debt.action.startswith("undrain "))

    @property
    def causes(self) -> list[str]:
        return [debt.action.removeprefix("undrain ") for debt in self.debts]

    @property
    def overwritten(self) -> bool:
        """Slurm puts this in place of any reason, so it may have replaced a person's too."""
        return bool(self.debts) and self.node.out_of_service and self.node.reason[:5] == "gres/"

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
        return bool(self.debts) and (self.ours or self.overwritten)

    @property
    def deadline(self) -> float:
        since = min((float(debt.note) for debt in self.debts), default=self.slurm.read_at)
        return since + settings(self.context).drain_timeout

    @property
    def timed_out(self) -> bool:
        return self.ours and bool(self.slurm.jobs) and self.slurm.read_at > self.deadline

    @property
    def outlasting(self) -> tuple[str, ...]:
        """The jobs that a drain has waited for in vain. Another one would fare no better."""
        if self.timed_out:
            return self.slurm.jobs
        record = self.context.ledger.records.get(RESOURCE, {})
        if record.get("timeout") != settings(self.context).drain_timeout:
            return ()
        return tuple(job for job in self.slurm.jobs if job in record["outlasted"])
