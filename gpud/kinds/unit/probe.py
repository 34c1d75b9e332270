"""Reads the units that the file or the ledger names."""

from __future__ import annotations

from gpud.core.addresses import name_of
from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.kinds.systemd.probe import Configured, read_configured
from gpud.kinds.unit.spec import UnitEntry


def probe(host: Host, context: Context) -> dict[str, Configured]:
    declared = {entry.name for entry in context.desired.of(UnitEntry)}
    return read_configured(
        host, sorted(declared | {*map(name_of, context.ledger.resources_of("unit"))})
    )
