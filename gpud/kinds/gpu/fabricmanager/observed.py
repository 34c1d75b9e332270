"""What the probe finds."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpud.core.steps import Blocker
from gpud.kinds.gpu.fabricmanager.packages import Packages
from gpud.system.gpu.probe import Card
from gpud.system.modules import Module
from gpud.system.systemd.probe import Configured


@dataclass(frozen=True)
class Observed:
    needed: bool
    service: Configured
    driver: str | None
    config: str | None
    unit_copy: str | None
    vendor_unit: str | None
    umad: Module | None = None
    """Only on boards whose switches are managed over InfiniBand."""
    port_missing: bool = False
    """Such a board, without the InfiniBand device through which that is done."""
    upgrades_unattended: bool = False
    version: str | None = None
    """The driver version that the installed Fabric Manager works with."""
    packages: Packages = field(default_factory=Packages)
    cards: tuple[Card, ...] = ()
    wait: Blocker | None = None
    """The driver is being replaced."""
