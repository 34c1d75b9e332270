"""The driver and the GPUs themselves, which only `gpud doctor` looks at."""

from __future__ import annotations

from gpud.core.faults import Check
from gpud.core.kind import Kind


def _checks() -> dict[str, tuple[Check, ...]]:
    from gpud.kinds.gpu.driver import checks

    return {"driver": checks.DRIVER_CHECKS, "gpu": checks.CHECKS}


KIND = Kind("driver", checks=_checks, rank=10)
