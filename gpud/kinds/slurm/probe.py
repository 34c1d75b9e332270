"""Reads Slurm, and the devices that it hands out."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.kind import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.fabricmanager.lifecycle import half_restarted
from gpud.kinds.package_lock import package_manager_at_work
from gpud.kinds.slurm.actions import SLURMD
from gpud.kinds.slurm.inventory import Inventory, take_stock
from gpud.kinds.slurm.jobs import Slurm, read_slurm
from gpud.kinds.systemd.probe import Unit, read_units, systemd_runs


@dataclass(frozen=True)
class Observed:
    slurm: Slurm
    inventory: Inventory | HostError | None = None
    """None where Slurm hands out no GPUs."""
    slurmd: Unit | None = None
    """None where systemd does not run it."""
    upgrading: Blocker | None = None
    fabric_unfinished: bool = False


def probe(host: Host, context: Context) -> Observed:
    slurm = read_slurm(host, context)
    inventory = take_stock(host, slurm, context)
    unfinished = half_restarted(host, context)
    if inventory is None:
        return Observed(slurm, fabric_unfinished=unfinished)
    unit = read_units(host, [SLURMD])[SLURMD] if systemd_runs(host) else None
    by_hand = unit and not unit.running and (not unit.exists or host.processes_named({"slurmd"}))
    upgrading = package_manager_at_work(host)
    return Observed(slurm, inventory, None if by_hand else unit, upgrading, unfinished)
