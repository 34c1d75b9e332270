"""Reads Slurm, and the devices that it hands out."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.kind import Context
from gpud.core.steps import Blocker
from gpud.core.store import Store
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.fabricmanager.lifecycle import half_restarted
from gpud.kinds.gpu.probe import read_cards
from gpud.kinds.package_lock import package_manager_at_work
from gpud.kinds.slurm.actions import SLURMD
from gpud.kinds.slurm.inventory import Inventory, take_stock
from gpud.kinds.slurm.jobs import Slurm, known_strays, read_slurm, stray_name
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
    strays: tuple[str, ...] = ()
    apply_waits: bool = False
    """An apply by hand may have consents that this daemon lacks."""


def probe(host: Host, context: Context) -> Observed:
    slurm = read_slurm(host, context)
    inventory = take_stock(host, slurm, context)
    unfinished = half_restarted(host, context)
    waits = context.trigger == "daemon" and Store(host, context.state_dir).an_apply_waits()
    if inventory is None:
        return Observed(slurm, fabric_unfinished=unfinished, apply_waits=waits)
    unit = read_units(host, [SLURMD])[SLURMD] if systemd_runs(host) else None
    by_hand = unit and not unit.running and (not unit.exists or host.processes_named({"slurmd"}))
    upgrading = package_manager_at_work(host)
    strays = _strays(host, slurm, context) if isinstance(inventory, Inventory) else ()
    return Observed(
        slurm, inventory, None if by_hand else unit, upgrading, unfinished, strays, waits
    )


def _strays(host: Host, slurm: Slurm, context: Context) -> tuple[str, ...]:
    """Only a node without jobs shows that a process has outlived its own."""
    users = [user for card in context.read_once(read_cards, host) for user in card.users]
    found = {stray_name(user.process) for user in users if user.process and user.process.slurm_job}
    return tuple(sorted(found & known_strays(context) if slurm.jobs else found))
