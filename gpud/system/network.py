"""What the storage kinds check before they try a server, so that a dead one costs seconds."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpud.core.steps import Blocker, ResourcePlan
from gpud.host.base import Host
from gpud.kinds.os.kernel_module.plan import loading
from gpud.system.modules import Module, read_modules

KNOCK = 3.0


def knock(host: Host, server: str, *ports: int) -> bool:
    return any(host.accepts(server, port, KNOCK) for port in ports)


def silence(what: str) -> Blocker:
    cure = "check the server and the network; gpud carries on once it answers"
    return Blocker(f"{what} does not answer", cure, waiting=True)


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
