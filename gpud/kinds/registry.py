"""Every kind. Where no edge decides, steps run in this order."""

from __future__ import annotations

from typing import Any

from gpud.core.kind import Kind
from gpud.kinds import (
    cachefilesd,
    cdi,
    conda,
    containers,
    fabricmanager,
    file,
    iscsi,
    kernel_module,
    ldap,
    mig,
    mount,
    slurm,
    unit,
)
from gpud.kinds.gpu import monitors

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
