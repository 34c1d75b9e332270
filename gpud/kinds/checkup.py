"""Every check of `gpud doctor`, by area. Causes come before what follows from them."""

from __future__ import annotations

from gpud.core.faults import Check
from gpud.guards.containers import checks as containers
from gpud.kinds.data.conda import checks as conda
from gpud.kinds.gpu.driver import checks as gpu
from gpud.kinds.gpu.fabricmanager import checks as fabricmanager
from gpud.kinds.gpu.fabricmanager import package_checks
from gpud.kinds.gpu.mig import checks as mig
from gpud.kinds.gpu.slurm import checks as slurm
from gpud.kinds.os.kernel_module import checks as kernel_module
from gpud.kinds.os.ldap import checks as ldap
from gpud.kinds.storage.cachefilesd import checks as cachefilesd
from gpud.kinds.storage.iscsi import checks as iscsi
from gpud.kinds.storage.mount import checks as mount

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
