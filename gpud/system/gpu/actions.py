"""Ending a GPU's users, and explaining a GPU that stays in use."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.host.base import Host, Process
from gpud.host.nvml.survey import read_gpus
from gpud.system.gpu.nodes import gpu_node

RESET_DEADLINE = 300.0
_GRACE = 10.0
_RELEASE_SECONDS = 30


@dataclass(frozen=True)
class EndProcess:
    process: Process

    def run(self, host: Host) -> None:
        host.end_process(self.process, _GRACE)
        # The driver frees a large process's memory for some time after its end.
        for _ in range(_RELEASE_SECONDS):
            host.close_nvml()
            clients = [client for gpu in host.nvml(read_gpus) for client in gpu.clients or ()]
            if all(client.pid != self.process.pid for client in clients):
                return
            host.sleep(1)


def in_use_by(host: Host, minor: int) -> str:
    node = gpu_node(minor)
    holders = host.holders(node)
    if not holders:
        return f"it is in use, though no process has {node} open"
    return f"it is in use; {node} is open in {', '.join(map(str, holders))}"
