"""Reads the specs, and what could write them anew."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.system.containers.cdi import REFRESH_UNIT, Spec, read_specs
from gpud.system.systemd.probe import read_units, systemd_runs


@dataclass(frozen=True)
class Observed:
    specs: tuple[Spec, ...]
    has_tool: bool
    has_unit: bool


def probe(host: Host, context: Context) -> Observed:
    # At boot that unit is ordered after gpud, so waiting for it would be a deadlock.
    may_wait = context.trigger != "restore" and systemd_runs(host)
    has_unit = may_wait and read_units(host, [REFRESH_UNIT])[REFRESH_UNIT].load == "loaded"
    return Observed(context.read_once(read_specs, host), host.has_program("nvidia-ctk"), has_unit)
