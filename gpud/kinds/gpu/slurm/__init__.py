"""Slurm: its jobs, the drain around a GPU change, and the node's GRES."""

from __future__ import annotations

from collections.abc import Iterable

from gpud.core.context import Context
from gpud.core.faults import Check
from gpud.core.kind import Kind
from gpud.core.steps import Blocker, ResourcePlan
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.slurm.spec import CONTROLLER, SlurmEntry, settings


def _propose(host: Host, context: Context) -> Iterable[ResourcePlan]:
    from gpud.kinds.gpu.slurm.plan import plan
    from gpud.kinds.gpu.slurm.probe import probe

    return [*plan(probe(host, context), context), *_as_controller(host, context)]


def _as_controller(host: Host, context: Context) -> list[ResourcePlan]:
    is_named = settings(context).controller == context.desired.node
    if not context.ledger.pending_ids(CONTROLLER):
        if not is_named:
            is_noted = CONTROLLER in context.ledger.records
            return [ResourcePlan(CONTROLLER, declared=False)] if is_noted else []
        if not context.selection.includes(CONTROLLER):
            return [ResourcePlan(CONTROLLER)]
    from gpud.kinds.gpu.slurm.controller.plan import BASE, plan
    from gpud.kinds.gpu.slurm.controller.probe import probe

    try:
        return [plan(probe(host, context), context)]
    except HostError as error:
        return [BASE.blocked_by(Blocker.from_error(error))]


def _checks() -> dict[str, tuple[Check, ...]]:
    from gpud.kinds.gpu.slurm import checks

    return {"slurm": checks.CHECKS}


KIND = Kind("slurm", (SlurmEntry,), _propose, checks=_checks, rank=50)
