"""Every check of `gpud doctor`, by area. Causes come before what follows from them."""

from __future__ import annotations

from gpud.core.faults import Check
from gpud.kinds.cachefilesd import checks as cachefilesd
from gpud.kinds.conda import checks as conda
from gpud.kinds.containers import checks as containers
from gpud.kinds.fabricmanager import checks as fabricmanager
from gpud.kinds.fabricmanager import package_checks
from gpud.kinds.gpu import checks as gpu
from gpud.kinds.iscsi import checks as iscsi
from gpud.kinds.kernel_module import checks as kernel_module
from gpud.kinds.ldap import checks as ldap
from gpud.kinds.mig import checks as mig
from gpud.kinds.mount import checks as mount
from gpud.kinds.slurm import checks as slurm

CHECKS: dict[str, tuple[Check, ...]] = {
    "driver": gpu.DRIVER_CHECKS,
    "gpu": gpu.CHECKS,
    "kernel_module": kernel_module.CHECKS,
    "fabricmanager": fabricmanager.CHECKS,
    "packages": package_checks.CHECKS,
    "mig": mig.CHECKS,
    "slurm": slurm.CHECKS,
    "containers": containers.CHECKS,
    "iscsi": iscsi.CHECKS,
    "mount": mount.CHECKS,
    "cachefilesd": cachefilesd.CHECKS,
    "conda": conda.CHECKS,
    "ldap": ldap.CHECKS,
}
