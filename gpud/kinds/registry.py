"""Every kind. Where no edge decides, steps run in this order."""

from __future__ import annotations

from typing import Any

from gpud.core.kind import Kind
from gpud.kinds import fabricmanager, file, kernel_module, mig, unit
from gpud.kinds.gpu import monitors

KINDS: tuple[Kind[Any], ...] = (
    file.KIND,
    kernel_module.KIND,
    unit.KIND,
    fabricmanager.KIND,
    mig.KIND,
    monitors.KIND,
)

AT_BOOT: tuple[Kind[Any], ...] = (mig.KIND, monitors.KIND)
