"""For `gpud doctor`: an RDMA transport whose module does not load."""

from __future__ import annotations

from collections.abc import Iterator

from gpud.core.faults import Fault
from gpud.host.base import Host
from gpud.system.modules import read_modules


def unloadable(host: Host, name: str, because: str) -> Iterator[Fault]:
    """Told without loading it, from what a load that was tried has left in the kernel's log."""
    module = read_modules(host, [name])[name]
    if module.loaded:
        return
    log = host.run(["dmesg"], 10).stdout.splitlines() if module.available else []
    refusals = [row for row in log if f"{name}: " in row and "symbol" in row]
    if refusals or not module.available:
        yield Fault(
            "rdma-module-unloadable",
            "mounts or logins over RDMA fail, while those over TCP work",
            f"{name} was not built for the RDMA drivers that are loaded"
            if refusals
            else f"the running kernel has no module {name}",
            (because, *refusals[-2:]),
            f"install the {name} that belongs to those drivers; NVIDIA's OFED and DOCA have it "
            "in a package of its own, and Ubuntu in linux-modules-extra",
        )
