"""systemd units: a drop-in, enablement, and running or not."""

from gpud.core.kind import kind_in
from gpud.system.systemd.entry import UnitEntry

KIND = kind_in(__name__, UnitEntry)
