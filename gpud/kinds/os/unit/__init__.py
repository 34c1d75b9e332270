"""systemd units: a drop-in, enablement, and running or not."""

from __future__ import annotations

from collections.abc import Iterable

from gpud.core.context import Context
from gpud.core.kind import Kind
from gpud.core.steps import ResourcePlan
from gpud.host.base import Host
from gpud.system.systemd.entry import UnitEntry


def _propose(host: Host, context: Context) -> Iterable[ResourcePlan]:
    from gpud.kinds.os.unit.plan import plan, probe

    return plan(probe(host, context), context)


KIND = Kind("unit", (UnitEntry,), _propose)
