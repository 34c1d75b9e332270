"""Names the units that systemd stops along with a step, and keeps two from fighting."""

from __future__ import annotations

from collections.abc import Sequence

from gpud.core.context import Context
from gpud.core.guards import Guard, Judge
from gpud.core.targets import Target
from gpud.host.base import Host
from gpud.system.targets import UnitStart, UnitStop, Unmount


def _read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    from gpud.guards.units.guard import read

    return read(host, context, targets)


GUARD = Guard((UnitStop, UnitStart, Unmount), _read)
