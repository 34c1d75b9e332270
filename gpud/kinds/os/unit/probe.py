"""Reads the units that the file or the ledger names."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.addresses import name_of
from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host
from gpud.system.packages import package_manager_at_work
from gpud.system.systemd.entry import UnitEntry
from gpud.system.systemd.probe import Configured, read_configured


@dataclass(frozen=True)
class Observed:
    units: dict[str, Configured]
    upgrading: Blocker | None
    """A package's scripts stop its units while they replace its files."""


def probe(host: Host, context: Context) -> Observed:
    declared = {entry.name for entry in context.desired.of(UnitEntry)}
    names = sorted(declared | {*map(name_of, context.ledger.resources_of("unit"))})
    return Observed(read_configured(host, names), package_manager_at_work(host))
