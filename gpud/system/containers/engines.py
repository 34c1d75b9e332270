"""Asking Docker and Podman which containers have GPUs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.commands import Command
from gpud.system.containers.inspection import Container, parse_container
from gpud.system.gpu.nodes import CAPS_FOLDER, read_cap_nodes
from gpud.system.gpu.probe import Card, read_known_cards

# The socket is named because DOCKER_HOST or a context could point at another machine.
PROGRAMS = {"docker": ("docker", "--host=unix:///var/run/docker.sock"), "podman": ("podman",)}

# Asking an engine that does not run would start it, through its socket.
_ENGINE_OF = {"dockerd": "docker", "conmon": "podman"}
_SHIMS = "containerd-shim-runc-v2", "containerd-shim", "conmon"
_PODMAN_HOOK = "/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json"
_DEADLINE = 60.0


@dataclass(frozen=True)
class Containers:
    every: tuple[Container, ...] = ()
    """Those that ask for a GPU, stopped ones included."""
    engines: tuple[str, ...] = ()
    without_gpus: tuple[Container, ...] = ()
    """The others that run."""
    error: HostError | None = None
    unseen: bool = False
    """Some run under an engine that gpud does not ask: rootless, or Kubernetes."""
    owners: Mapping[int, str] = field(default_factory=dict)
    """The container's id, for each GPU process in one."""
    cards: tuple[Card, ...] = ()

    @property
    def running(self) -> list[Container]:
        return [each for each in self.every if each.pid]


def read_containers(host: Host) -> Containers:
    processes = host.processes_named({*_ENGINE_OF, *_SHIMS})
    as_root = {process.name for process in processes if process.user == "root"}
    engines = [engine for name, engine in _ENGINE_OF.items() if name in as_root]
    # CRI-O has conmon too.
    engines = [engine for engine in engines if engine == "docker" or host.has_program(engine)]
    unseen = any(each.name in _SHIMS and (each.user != "root" or not engines) for each in processes)
    try:
        every = [container for engine in engines for container in inspect(host, engine)]
        with_gpus = tuple(_with_holdings(host, [each for each in every if each.asks_for]))
        others = tuple(each for each in every if each.pid and not each.asks_for)
        return Containers(with_gpus, tuple(engines), others, unseen=unseen)
    except HostError as error:
        return Containers(error=error)


def read_at_work(host: Host, context: Context) -> Containers:
    """Also tells which of the GPUs' processes are theirs."""
    found, cards = context.read_once(read_containers, host), read_known_cards(host, context)
    pids = {user.process.pid for card in cards for user in card.users if user.process}
    cgroups = {pid: read_process_file(host, pid, "cgroup") for pid in pids if found.running}
    owners = {pid: each.id for pid in cgroups for each in found.running if each.id in cgroups[pid]}
    return replace(found, owners=owners, cards=cards)


def inspect(host: Host, engine: str) -> list[Container]:
    fix = f"check that `{engine} ps` works, as root"
    program = PROGRAMS[engine]
    ids = Command((*program, "ps", "--all", "--quiet", "--no-trunc"), fix, _DEADLINE).output(host)
    if not ids.split():
        return []
    answer = host.run((*program, "container", "inspect", *ids.split()), _DEADLINE)
    # One may have been removed since the listing.
    if answer.status and "no such" not in answer.stderr.lower():
        raise HostError(f"{engine} said: {answer.complaint}", fix)
    hook = engine == "podman" and host.stat(_PODMAN_HOOK) is not None
    try:
        every = [
            parse_container(engine, one, hook_for_all=hook) for one in json.loads(answer.stdout)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise HostError(f"{engine} described its containers in an unknown way", fix) from error
    return sorted(every, key=lambda each: each.name)


def read_process_file(host: Host, pid: int, name: str) -> str:
    """Empty if the process has ended, or is out of reach."""
    with suppress(HostError):
        return host.read_text(f"/proc/{pid}/{name}") or ""
    return ""


def _with_holdings(host: Host, every: list[Container]) -> Iterator[Container]:
    caps = read_cap_nodes(host) if any(each.pid for each in every) else {}
    devices = {path: (gpu, gi, ci) for (gpu, gi, ci), path in caps.items() if ci is not None}
    for container in every:
        names: list[str] = []
        with suppress(HostError):
            if container.pid and not container.privileged:
                names = host.listdir(f"/proc/{container.pid}/root{CAPS_FOLDER}")
        paths = [f"{CAPS_FOLDER}/{name}" for name in names]
        yield replace(container, holds=frozenset(devices[p] for p in paths if p in devices))
