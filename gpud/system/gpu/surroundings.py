"""What else on the node bears on changing a GPU. Probed only when there is a change to make."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from gpud.core.kind import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host, Process
from gpud.host.errors import HostError, MissingToolError
from gpud.system.containers.cdi import Spec, read_specs
from gpud.system.containers.engines import Containers, read_at_work
from gpud.system.gpu.nodes import gpu_node
from gpud.system.gpu.pausing import Pause, read_pause
from gpud.system.gpu.probe import Card
from gpud.system.gpu.switches import Switches, find_switches
from gpud.system.modules import loaded_modules
from gpud.system.packages import package_manager_at_work
from gpud.system.slurm.installation import slurmd_processes
from gpud.system.slurm.jobs import Slurm, job_processes, known_strays, read_slurm, stray_name
from gpud.system.systemd.probe import Unit

FABRIC_UP = "fabric up"
"""Provided by the step that starts Fabric Manager."""

_FABRIC_MANAGER = "nv-fabricmanager"
# Both let go of a GPU when it is reset.
_COOPERATIVE = _FABRIC_MANAGER, "nvidia-persistenced"
_MODESET = "/sys/module/nvidia_drm/parameters/modeset"


@dataclass(frozen=True)
class Surroundings:
    wait: Blocker | None = None
    drm: Blocker | None = None
    """Why nvidia_drm stands in the way of a reset."""
    fabric_down: bool = False
    """The board has NVSwitches, and Fabric Manager is not running."""
    slurm: Slurm = field(default_factory=Slurm)
    strays: frozenset[str] = frozenset()
    containers: Containers = field(default_factory=Containers)
    cdi_specs: tuple[Spec, ...] = ()
    makes_device_nodes: bool = False
    pause: Pause = field(default_factory=Pause)
    holders: tuple[tuple[int, Process], ...] = ()
    """By GPU number: processes that have the device open, and would make a reset fail."""

    @property
    def monitors(self) -> tuple[Unit, ...]:
        return self.pause.units

    def reset_obstacles(self, cards: Sequence[Card], what: str) -> Iterator[Blocker]:
        """Apart from the GPUs' own users. `what` says who resets them."""
        if self.drm:
            yield replace(self.drm, reason=f"{what}, {self.drm.reason}")
        numbers = {card.number for card in cards}
        users = {user.process.pid for card in cards for user in card.users if user.process}
        holders = {
            who
            for gpu, who in self.holders
            if gpu in numbers and who.pid not in users and not self._ends_with_drain(who)
        }
        if holders:
            names = sorted(f"{who} of {who.unit}" if who.unit else str(who) for who in holders)
            services = sorted({who.unit for who in holders if not who.slurm_job})
            advice = filter(None, map(self.pause.advice_on, services))
            # They may be at work on another GPU, so `kill` does not cover them.
            yield Blocker(
                f"{what}, which is open in {', '.join(names)}",
                "; ".join(["wait for them to finish, then apply again", *advice]),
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
    at_boot = context.trigger == "restore" and not slurmd_processes(host)
    cards = tuple(cards)
    containers = read_at_work(host, cards, context)
    pause = read_pause(host, cards, containers, context)
    return Surroundings(
        pause=pause,
        wait=driver_in_flux(host),
        drm=_drm_obstacle(host),
        fabric_down=_fabric_is_down(host, context),
        slurm=Slurm(jobs=job_processes(host)) if at_boot else read_slurm(host, context),
        strays=known_strays(context),
        containers=pause.without_its_containers(containers),
        cdi_specs=context.read_once(read_specs, host),
        makes_device_nodes=bool(host.listdir("/proc/driver/nvidia-caps"))
        and host.has_program("nvidia-smi"),
        holders=tuple(
            (card.number, process)
            for card in to_reset
            if card.gpu.identity
            for process in host.holders(gpu_node(card.gpu.identity.minor))
            if process.name not in _COOPERATIVE and not pause.ends(host, process)
        ),
    )


def _drm_obstacle(host: Host) -> Blocker | None:
    """Ubuntu loads the module with the driver, but it opens the GPUs only with `modeset` on.

    From driver 595 that is the default, and is said not to hinder a reset. No one has confirmed it.
    """
    if "nvidia_drm" not in loaded_modules(host):
        return None
    unknown = "which the kernel module nvidia_drm may have open"
    unload = (
        "once no one uses a display on this node, run `modprobe -r nvidia_drm`; to keep it off "
        "the GPUs after a boot, put `options nvidia_drm modeset=0` in /etc/modprobe.d"
    )
    try:
        modeset = (host.read_text(_MODESET) or "").strip()
    except HostError as error:
        return Blocker(f"{unknown} ({error.reason})", error.fix)
    if modeset == "N":
        return None
    if modeset == "Y":
        return Blocker("which the kernel module nvidia_drm has open (modeset=Y)", unload)
    return Blocker(f"{unknown} ({_MODESET} says neither Y nor N)", unload)


def _fabric_is_down(host: Host, context: Context) -> bool:
    if host.processes_named({_FABRIC_MANAGER}):
        return False
    try:
        return find_switches(host, context) is not Switches.NONE
    except HostError:
        # Only B200 and B300 can leave that open, and they come on boards with switches.
        return True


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
            "reboot the node once its jobs have ended",
        )
    return None


def driver_on_disk(host: Host) -> str | None:
    with suppress(MissingToolError):
        for module in ("nvidia", "nvidia-current"):
            answer = host.run(["modinfo", "-F", "version", module], deadline=30)
            if answer.status == 0:
                return answer.stdout.strip()
    return None
