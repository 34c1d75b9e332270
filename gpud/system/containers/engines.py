"""Asking Docker and Podman which containers have GPUs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.commands import Command
from gpud.system.gpu.nodes import CAPS_FOLDER, read_cap_nodes
from gpud.system.gpu.probe import Card, read_known_cards
from gpud.system.gpu.slices import SLICE_VARIABLE, cdi_name
from gpud.system.gpu.spec import ALL

CDI_KIND = "nvidia.com/gpu"
VISIBLE = "NVIDIA_VISIBLE_DEVICES"

_CDI_NAME = re.compile(rf"{re.escape(CDI_KIND)}=([\w.:-]+)")
_SLICE_NAME = re.compile(rf"{re.escape(cdi_name(''))}[\w.:-]+")
_DEVICE_PATH = re.compile(r"/dev/nvidia\d+|/dev/nvidia-caps/nvidia-cap\d+")
# The socket is named because DOCKER_HOST or a context could point at another machine.
PROGRAMS = {"docker": ("docker", "--host=unix:///var/run/docker.sock"), "podman": ("podman",)}

# Asking an engine that does not run would start it, through its socket.
_ENGINE_OF = {"dockerd": "docker", "conmon": "podman"}
_SHIMS = "containerd-shim-runc-v2", "containerd-shim", "conmon"
_PODMAN_HOOK = "/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json"
_CDI_ERRORS = 'could not select device driver "cdi"', "CDI device injection failed"
_DEADLINE = 60.0


@dataclass(frozen=True)
class Container:
    engine: str
    id: str
    name: str
    pid: int
    """0 unless it runs."""
    started: str
    asks_for: tuple[str, ...]
    """Each is "all", an index, `gpu:index`, a UUID, a device's path or a slice's CDI name."""
    by_cdi: frozenset[str]
    """Those of its names that a CDI spec must list."""
    hooked: bool
    """NVIDIA's hook may have granted its GPUs, of which systemd then knows nothing."""
    removed_on_exit: bool
    privileged: bool
    """It has every node of the host, so they say nothing of what it uses."""
    holds: frozenset[tuple[int, int, int]] = frozenset()
    """The MIG devices whose nodes it was started with: GPU minor, instance id and compute id."""
    refused: bool = False
    """It has a restart policy, and is stopped because Docker could not give it a CDI device."""

    @property
    def slices(self) -> tuple[str, ...]:
        """The names of those that it asks for."""
        return tuple(each.partition("=")[2] for each in self.asks_for if is_slice(each))

    @property
    def only_slices(self) -> bool:
        """Then whatever it gets at a start is its own."""
        return all(map(is_slice, self.asks_for))

    def __str__(self) -> str:
        devices = f" (device={','.join(self.asks_for)})" if self.asks_for else ""
        return f"container {self.name}{devices}"


def is_slice(name: str) -> bool:
    return name.startswith(cdi_name(""))


def parse_container(engine: str, shown: Mapping[str, Any], *, hook_for_all: bool) -> Container:
    """From `inspect`. With `hook_for_all`, the engine runs NVIDIA's hook under any runtime."""
    host_config, config, state = shown["HostConfig"], shown["Config"], shown["State"]
    requests = host_config.get("DeviceRequests") or ()
    command = _podman_options(config)
    words = [*(name for each in requests for name in each.get("DeviceIDs") or ()), *command]
    by_cdi = [name for word in words for name in _CDI_NAME.findall(word)]
    by_cdi += [name for word in words for name in _SLICE_NAME.findall(word)]
    if engine == "podman" and not command:
        by_cdi += _slices_in(config.get("Env") or ())
    visible = list(_visible(config.get("Env") or ()))
    by_hook = [name for request in requests for name in _requested(request, visible)]
    runtime = host_config.get("Runtime") or "", shown.get("OCIRuntime") or ""
    if not by_hook and not by_cdi and (hook_for_all or "nvidia" in "".join(runtime)):
        by_hook = visible
    # Podman 4 ignores --gpus, so it does not rule the hook out.
    by_cdi += _podman_gpus(command)
    paths = [each["PathOnHost"] for each in host_config.get("Devices") or ()]
    by_path = list(filter(_DEVICE_PATH.fullmatch, paths))
    privileged = bool(host_config.get("Privileged"))
    names = [*by_cdi, *by_hook] or by_path or ([ALL] if privileged else [])
    return Container(
        engine,
        shown["Id"],
        shown["Name"].lstrip("/"),
        (state.get("Pid") or 0) if state.get("Running") else 0,
        state.get("StartedAt", ""),
        tuple(dict.fromkeys(map(plain_name, names))),
        by_cdi=frozenset(map(plain_name, by_cdi)),
        hooked=bool(by_hook) and not privileged and not (by_path and "/dev/nvidiactl" in paths),
        removed_on_exit=bool(host_config.get("AutoRemove")),
        privileged=privileged,
        refused=_is_refused(host_config, state),
    )


def _is_refused(host_config: Mapping[str, Any], state: Mapping[str, Any]) -> bool:
    policy = (host_config.get("RestartPolicy") or {}).get("Name")
    lacked_cdi = any(text in (state.get("Error") or "") for text in _CDI_ERRORS)
    return lacked_cdi and not state.get("Running") and policy in ("always", "unless-stopped")


def plain_name(name: str) -> str:
    """CDI also spells them gpu0 and mig0:1."""
    name = name.strip().removeprefix(f"{CDI_KIND}=")
    return re.sub(r"^(gpu|mig)(?=\d)", "", name)


def _podman_options(config: Mapping[str, Any]) -> list[str]:
    """Podman keeps a CDI request only in its command line, which ends in the container's own."""
    command, own = [*(config.get("CreateCommand") or ())], [*(config.get("Cmd") or ())]
    return command[: -len(own)] if own and command[-len(own) :] == own else command


def _slices_in(environment: Iterable[str]) -> Iterator[str]:
    """Of a container made through Podman's socket, only what the spec has set tells the name."""
    for variable in environment:
        if variable.startswith(SLICE_VARIABLE):
            yield cdi_name(variable.removeprefix(SLICE_VARIABLE).partition("=")[0])


def _podman_gpus(command: list[str]) -> Iterator[str]:
    """From 5.0 on, each value of --gpus is the name of a CDI device."""
    for before, word in pairwise(["", *command]):
        if before == "--gpus" or word.startswith("--gpus="):
            yield from filter(None, word.removeprefix("--gpus=").replace('"', "").split(","))


def _requested(request: Mapping[str, Any], visible: list[str]) -> Iterator[str]:
    driver = request.get("Driver") or ""
    capabilities = [each for group in request.get("Capabilities") or () for each in group]
    if driver.partition(".")[0] == "nvidia" or (not driver and "gpu" in capabilities):
        count = request.get("Count") or 0
        counted = [ALL] if count < 0 else list(map(str, range(count)))
        # Docker joins the ids with commas. Given neither, older releases leave it to the image.
        for ids in request.get("DeviceIDs") or counted or visible:
            yield from ids.split(",")


def _visible(environment: list[str] | tuple[()]) -> Iterator[str]:
    values = [each.partition("=")[2] for each in environment if each.startswith(f"{VISIBLE}=")]
    names = "".join(values[-1:]).split(",")
    return (name for name in names if name.strip() not in ("", "none", "void"))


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
        shown = json.loads(answer.stdout)
        every = [parse_container(engine, one, hook_for_all=hook) for one in shown]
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
