"""Which package manager a node has."""

from __future__ import annotations

from gpud.host.base import Host
from gpud.system.packages.apt import Apt
from gpud.system.packages.dnf import Dnf
from gpud.system.packages.model import Manager


def find_manager(host: Host) -> Manager | None:
    if host.has_program("apt-get"):
        return Apt()
    return Dnf() if host.has_program("dnf") else None
