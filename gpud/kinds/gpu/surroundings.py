"""What else on the node bears on changing a GPU. Probed only when there is a change to make."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from gpud.core.kind import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host, Process
from gpud.host.errors import HostError, MissingToolError
from gpud.kinds.cdi.specs import Spec, read_specs
from gpud.kinds.containers.engines import Containers, read_at_work
from gpud.kinds.gpu import monitors
from gpud.kinds.gpu.nodes import gpu_node
from gpud.kinds.gpu.probe import Card
from gpud.kinds.kernel_module.probe import loaded_modules
from gpud.kinds.package_lock import package_manager_at_work
from gpud.kinds.slurm.jobs import Slurm, job_processes, known_strays, read_slurm, stray_name
from gpud.kinds.systemd.probe import Unit

FABRIC_UP = "fabric up"
"""Provided by the step that starts Fabric Manager."""

_FABRIC_MANAGER = "nv-fabricmanager"
# Both let go of a GPU when it is reset.
_COOPERATIVE = _FABRIC_MANAGER, "nvidia-persistenced"


@dataclass(frozen=True)
class Surroundings:
    wait: Blocker | None = None
    drm_loaded: bool = False
    fabric_down: bool = False
    """The board has NVSwitches, and Fabric Manager is not running."""
    slurm: Slurm = field(default_factory=Slurm)
    strays: frozenset[str] = frozenset()
    containers: Containers = field(default_factory=Containers)
    cdi_specs: tuple[Spec, ...] = ()
    makes_device_nodes: bool = False
    monitors: tuple[Unit, ...] = ()
    holders: tuple[tuple[int, Process], ...] = ()
    """By GPU number: processes that have the device open, and would make a reset fail."""

    def reset_obstacles(self, cards: Sequence[Card], what: str) -> Iterator[Blocker]:
        """Apart from the GPUs' own users. `what` says who resets them."""
        if self.drm_loaded:
            yield Blocker(
                f"{what}, which the kernel module nvidia_drm prevents",
                "stop any display manager and run `modprobe -r nvidia_drm`",
            )
        numbers = {card.number for card in cards}
        users = {user.process.pid for card in cards for user in card.users if user.process}
        holders = {
            str(who)
            for gpu, who in self.holders
            if gpu in numbers and who.pid not in users and not self._ends_with_drain(who)
        }
        if holders:
            # They may be at work on another GPU, so `kill` does not cover them.
            yield Blocker(
                f"{what}, which is open in {', '.join(sorted(holders))}",
                "stop those processes, then apply again",
            )

    def once_drained(self, card: Card) -> Card:
        """Without the processes of the jobs that a drain waits for."""
        users = (user for user in card.users if not self._ends_with_drain(user.process))
        return replace(card, users=tuple(users))

    def _ends_with_drain(self, process: Process | None) -> bool:
        if process is None or stray_name(process) in self.strays:
            return False
        return bool(self.slurm.node and self.slurm.jobs and process.slurm_job)


def layout_managed(card: Card) -> str:
    """Provided by a GPU's [[mig]] resource, while that is in the plan and not blocked."""
    return f"layout of {card.uuid}"


def look_around(
    host: Host, cards: Iterable[Card], to_reset: Iterable[Card], context: Context
) -> Surroundings:
    # A boot must not wait for Slurm's controller.
    at_boot = context.trigger == "restore" and not host.processes_named({"slurmd"})
    watching = monitors.read_running(host)
    paused = {name for unit in watching for name in (unit.name, *unit.dependents)}
    return Surroundings(
        monitors=watching,
        wait=driver_in_flux(host),
        drm_loaded="nvidia_drm" in loaded_modules(host),
        fabric_down=not host.processes_named({_FABRIC_MANAGER})
        and (has_nvswitches(host) or has_switch_management_port(host)),
        slurm=Slurm(jobs=job_processes(host)) if at_boot else read_slurm(host, context),
        strays=known_strays(context),
        containers=read_at_work(host, cards, context),
        cdi_specs=context.read_once(read_specs, host),
        makes_device_nodes=bool(host.listdir("/proc/driver/nvidia-caps"))
        and host.has_program("nvidia-smi"),
        holders=tuple(
            (card.number, process)
            for card in to_reset
            if card.gpu.identity
            for process in host.holders(gpu_node(card.gpu.identity.minor))
            if process.name not in _COOPERATIVE and process.unit not in paused
        ),
    )


def has_nvswitches(host: Host) -> bool:
    return bool(host.listdir("/proc/driver/nvidia-nvswitch/devices"))


def has_switch_management_port(host: Host) -> bool:
    """B200 and later boards show no NVSwitch on PCI."""
    if has_nvswitches(host):
        return False
    for device in host.listdir("/sys/class/infiniband"):
        # Virtual functions have no readable product data.
        with suppress(HostError):
            if b"SW_MNG" in (host.read(f"/sys/class/infiniband/{device}/device/vpd") or b""):
                return True
    return False


def loaded_driver(host: Host) -> str | None:
    return (host.read_text("/sys/module/nvidia/version") or "").strip() or None


def driver_in_flux(host: Host) -> Blocker | None:
    if wait := package_manager_at_work(host):
        return wait
    loaded = loaded_driver(host)
    on_disk = loaded and driver_on_disk(host)
    if on_disk and on_disk != loaded:
        return Blocker(
            f"a reboot is pending: driver {loaded} is loaded, but {on_disk} is on disk",
            "reboot the node",
        )
    return None


def driver_on_disk(host: Host) -> str | None:
    with suppress(MissingToolError):
        for module in ("nvidia", "nvidia-current"):
            answer = host.run(["modinfo", "-F", "version", module], deadline=30)
            if answer.status == 0:
                return answer.stdout.strip()
    return None
