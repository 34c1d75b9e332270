"""systemd units: a drop-in, enablement, and running or not."""

from gpud.core.kind import Kind
from gpud.kinds.unit.plan import plan
from gpud.kinds.unit.probe import probe
from gpud.kinds.unit.spec import UnitEntry

KIND = Kind("unit", (UnitEntry,), probe, plan)
