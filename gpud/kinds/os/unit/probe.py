"""Reads the units that the file or the ledger names."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.addresses import address, name_of
from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host
from gpud.system.originals import OwnedFile
from gpud.system.packages.locks import package_manager_at_work
from gpud.system.systemd.entry import UnitEntry
from gpud.system.systemd.probe import Configured, read_configured
from gpud.system.systemd.settings import read_dropin
from gpud.system.systemd.unit_files import as_it_will_be


@dataclass(frozen=True)
class Observed:
    service: Configured
    """Of a declared unit, as it will be with the files that are `awaited`."""
    awaited: list[str]
    dropin: OwnedFile
    upgrading: Blocker | None
    """A package's scripts stop its units while they replace its files."""


def probe(host: Host, context: Context) -> dict[str, Observed]:
    declared = {entry.name for entry in context.desired.of(UnitEntry)}
    names = sorted(declared | {*map(name_of, context.ledger.resources_of("unit"))})
    upgrading, units = package_manager_at_work(host), {}
    for name, found in read_configured(host, names).items():
        service, awaited = as_it_will_be(host, context, found) if name in declared else (found, [])
        dropin = read_dropin(host, context, address("unit", name), found)
        units[name] = Observed(service, awaited, dropin, upgrading)
    return units
