"""Every kind. Where no edge decides, steps run in this order."""

from __future__ import annotations

from typing import Any

from gpud.core.kind import Kind
from gpud.guards import cdi, containers
from gpud.kinds.data import conda
from gpud.kinds.gpu import fabricmanager, mig, slurm
from gpud.kinds.os import file, kernel_module, ldap, unit
from gpud.kinds.storage import cachefilesd, iscsi, mount
from gpud.system.gpu import monitors

KINDS: tuple[Kind[Any], ...] = (
    file.KIND,
    kernel_module.KIND,
    mount.KIND,
    cachefilesd.KIND,
    unit.KIND,
    ldap.KIND,
    fabricmanager.KIND,
    mig.KIND,
    monitors.KIND,
    conda.KIND,
    # Last, so that a slow portal holds up only what needs it.
    iscsi.KIND,
    cdi.KIND,
    containers.KIND,
    slurm.KIND,
)

AT_BOOT: tuple[Kind[Any], ...] = (mig.KIND, monitors.KIND, cdi.KIND)
