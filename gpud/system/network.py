"""What the storage kinds check before they try a server: its port, or RDMA's device and module."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpud.core.faults import Fault
from gpud.core.steps import Blocker, ResourcePlan
from gpud.host.base import Host
from gpud.system.modules import Module, loading, read_modules

CONNECT_DEADLINE = 3.0


def port_open(host: Host, server: str, *ports: int) -> bool:
    """With this, a dead server costs only seconds."""
    return any(host.accepts(server, port, CONNECT_DEADLINE) for port in ports)


def silence(what: str) -> Blocker:
    cure = "check the server and the network; gpud carries on once it answers"
    return Blocker(f"{what} does not answer", cure, waiting=True)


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


@dataclass(frozen=True)
class Rdma:
    module: Module
    devices: tuple[str, ...]

    def plan(self, resource: str) -> ResourcePlan:
        """The kernel loads the module by itself at boot, so it is only loaded now."""
        if not self.devices:
            blocker = Blocker(
                "this node has no RDMA device, and gpud does not fall back to TCP",
                "see `rdma link`; or ask for TCP in the file",
                waiting=True,
            )
            return ResourcePlan(resource, blockers=(blocker,))
        load = loading(replace(self.module, at_boot=True))
        return ResourcePlan(resource, load.steps, load.blockers)


def read_rdma(host: Host, module: str) -> Rdma:
    devices = host.listdir("/sys/class/infiniband")
    return Rdma(read_modules(host, [module])[module], tuple(devices))
