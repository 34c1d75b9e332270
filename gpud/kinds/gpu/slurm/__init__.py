"""Slurm: its jobs, the drain around a GPU change, and the node's GRES."""

from __future__ import annotations

from collections.abc import Iterable

from gpud.core.context import Context
from gpud.core.faults import Check
from gpud.core.kind import Kind
from gpud.core.steps import ResourcePlan
from gpud.host.base import Host
from gpud.system.slurm.spec import SlurmEntry


def _propose(host: Host, context: Context) -> Iterable[ResourcePlan]:
    from gpud.kinds.gpu.slurm.plan import plan
    from gpud.kinds.gpu.slurm.probe import probe

    return plan(probe(host, context), context)


def _checks() -> dict[str, tuple[Check, ...]]:
    from gpud.kinds.gpu.slurm import checks

    return {"slurm": checks.CHECKS}


KIND = Kind("slurm", (SlurmEntry,), _propose, checks=_checks, rank=50)
