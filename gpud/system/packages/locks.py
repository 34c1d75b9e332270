"""Whether the package manager is at work."""

from __future__ import annotations

from gpud.core.steps import Blocker
from gpud.host.base import Host

_LOCKS = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/rpm/.rpm.lock",
    "/usr/lib/sysimage/rpm/.rpm.lock",
)


def package_manager_at_work(host: Host) -> Blocker | None:
    for lock in _LOCKS:
        if host.lock_holder(lock) is not None:
            reason = f"the package manager is running (it holds {lock})"
            return Blocker(reason, "wait for it to finish", waiting=True)
    return None
