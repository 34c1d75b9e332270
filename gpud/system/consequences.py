"""What goes with a target: along systemd's edges, and to all that a service carries."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Literal

from gpud.core.context import Context
from gpud.core.targets import Target
from gpud.host.base import Host
from gpud.system.containers.engines import PROGRAMS, read_containers
from gpud.system.filesystems import is_network, read_mounts
from gpud.system.iscsi.sessions import devices_behind, read_sessions
from gpud.system.slurm.installation import SLURMD
from gpud.system.systemd.entry import UnitEntry
from gpud.system.systemd.probe import (
    Unit,
    mount_unit,
    read_unit,
    read_units,
    show_units,
    systemd_runs,
)
from gpud.system.systemd.spec import FABRIC_MANAGER
from gpud.system.targets import (
    ContainerRun,
    CutOff,
    Fabric,
    SlurmJobs,
    UnitStart,
    UnitStop,
    Unmount,
)

_DOCKER = "docker.service", "snap.docker.dockerd.service"
_DOCKER_SETTINGS = "/etc/docker/daemon.json"
# Stopping the first two logs every session out, and the others are what recovers a session.
_ISCSI = "open-iscsi.service", "iscsi.service", "iscsid.service", "multipathd.service"
_NETWORK = (
    *("systemd-networkd.service", "NetworkManager.service", "networking.service"),
    *("network.service", "openibd.service", "lnet.service"),
)
_EARLY_BOOT = "sysinit.target", "basic.target", "-.mount"


def follows(host: Host, context: Context, target: Target) -> Iterator[Target]:
    if not isinstance(target, UnitStop | UnitStart | Unmount) or not systemd_runs(host):
        return
    if isinstance(target, UnitStop):
        yield from _of_stop(host, context, target)
    elif isinstance(target, UnitStart):
        yield from _of_start(host, context, target.name)
    elif name := mount_unit(target.path):
        # umount goes past systemd, which then stops only what is bound to the mount.
        bound = read_units(host, context.read_once(read_unit, host, name).bound_by).values()
        how: Literal["stop", "pause"] = "stop" if target.for_good else "pause"
        yield from (UnitStop(unit.name, how) for unit in bound if unit.running)


def _of_stop(host: Host, context: Context, stop: UnitStop) -> Iterator[Target]:
    unit = context.read_once(read_unit, host, stop.name)
    name = unit.real_name
    if stop.how == "restart":
        yield UnitStart(name)
    if not unit.running:
        return
    yield from (UnitStop(each, stop.how) for each in unit.dependents)
    if name == FABRIC_MANAGER:
        yield Fabric()
    elif name == SLURMD and not (stop.how == "restart" and unit.spares_children):
        # The controller ends the jobs of a node whose slurmd stays away.
        yield SlurmJobs()
    elif name in _DOCKER or name == "containerd.service":
        yield from _containers_ended(host, context, unit)
    elif name.endswith(".mount") and unit.where:
        yield Unmount(unit.where, for_good=stop.how == "stop")
    elif name in (*_ISCSI, *_NETWORK):
        luns = devices_behind(context.read_once(read_sessions, host))
        for mount in context.read_once(read_mounts, host):
            on_lun = mount.source.startswith("/dev/") and host.resolve(mount.source) in luns
            if on_lun or (name in _NETWORK and is_network(mount.type)):
                yield CutOff(mount.path)


def _of_start(host: Host, context: Context, name: str) -> Iterator[Target]:
    unit = context.read_once(read_unit, host, name)
    # systemd may not have read the file's own drop-ins yet.
    rivals, wanted = {*unit.conflicts}, {*unit.pulls_in}
    for entry in context.desired.of(UnitEntry):
        if name in entry.edges("Conflicts"):
            rivals.add(entry.name)
        if entry.name == name:
            rivals.update(entry.edges("Conflicts"))
            wanted.update(entry.edges("Requires", "Wants", "BindsTo"))
    kept_running = context.desired.running_units
    others = show_units(host, sorted(rivals | wanted))
    for other in others.values():
        if other.name in rivals and (other.running or other.name in kept_running):
            yield UnitStop(other.real_name)
        elif other.name in wanted and other.load == "loaded" and not other.running:
            yield UnitStart(other.real_name)
    running = {each: others[each] for each in wanted if others[each].running}
    yield from map(UnitStart, _started_through(host, running))


def _started_through(host: Host, running: dict[str, Unit]) -> list[str]:
    """systemd drops the starts that only running units ask for, unless they ask for each other."""
    known = dict(running)
    # Every service requires the early boot, whose hundred units would take long to read.
    while unread := {
        each
        for unit in known.values()
        if unit.name not in _EARLY_BOOT and not unit.name.endswith(".slice")
        for each in unit.pulls_in
    } - {*known}:
        known |= show_units(host, sorted(unread))
    down = {name for name, unit in known.items() if unit.load == "loaded" and not unit.running}
    while dropped := down - {each for name in down for each in known[name].pulls_in}:
        down -= dropped
    return sorted(known[name].real_name for name in down)


def _containers_ended(host: Host, context: Context, unit: Unit) -> Iterator[Target]:
    # The containers' shims are containerd's children, and outlive it unless systemd ends them.
    if unit.real_name not in _DOCKER and unit.spares_children:
        return
    found = context.read_once(read_containers, host)
    if found.error:
        yield ContainerRun("", f"unknown containers ({found.error.reason})")
    running = [each for each in (*found.running, *found.without_gpus) if each.engine == "docker"]
    if running and not (unit.real_name in _DOCKER and _live_restore(host, context)):
        yield from (ContainerRun(each.id, str(each)) for each in running)


def _live_restore(host: Host, context: Context) -> bool:
    """The daemon that stops must leave them running, and the next one must take them over."""
    declared = (entry.content_of(_DOCKER_SETTINGS) for entry in context.desired.entries)
    on_disk = host.read_text(_DOCKER_SETTINGS) or ""
    texts = [on_disk, *(each for each in declared if each is not None)]
    try:
        now = json.loads(
            host.run((*PROGRAMS["docker"], "info", "--format", "{{json .}}"), 60).stdout
        )
        return now["LiveRestoreEnabled"] is True and all(
            then["live-restore"] is True
            and host.resolve(then.get("data-root", "/var/lib/docker")) == now["DockerRootDir"]
            and then.get("storage-driver", now["Driver"]) == now["Driver"]
            and not then.get("userns-remap")
            for then in map(json.loads, texts)
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        return False
