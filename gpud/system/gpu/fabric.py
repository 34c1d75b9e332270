"""The effects of Fabric Manager's steps on the GPUs."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.nvml.changes import require_no_clients
from gpud.host.nvml.survey import read_gpus

_REGISTRATION_CHECKS = 10


@dataclass(frozen=True)
class RequireIdle:
    """A job may have started since the probe, and stopping Fabric Manager would abort it."""

    def run(self, host: Host) -> None:
        host.nvml(require_no_clients)


@dataclass(frozen=True)
class AwaitFabric:
    """GPUs register a little after the service is up. The next probe judges the outcome."""

    def run(self, host: Host) -> None:
        for _ in range(_REGISTRATION_CHECKS):
            gpus = host.nvml(read_gpus)
            host.close_nvml()
            if all(gpu.fabric.completed for gpu in gpus if gpu.fabric):
                return
            host.sleep(3)
