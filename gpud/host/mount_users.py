"""Who uses a mount. It reads only /proc: psutil's lists of files would stat a dead server."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from gpud.host import mountinfo
from gpud.host.base import MountUsers, Process
from gpud.host.errors import HostError
from gpud.host.mountinfo import Mounted, is_within
from gpud.host.processes import describe


def find(path: str) -> MountUsers:
    own_table = _table(os.getpid())
    mount = next((each for each in reversed(own_table) if each.path == path), None)
    if mount is None:
        return MountUsers()
    by_namespace = defaultdict(list)
    for pid in psutil.pids():
        with suppress(OSError):
            by_namespace[os.readlink(f"/proc/{pid}/ns/mnt")].append(pid)
    here = by_namespace.pop(os.readlink("/proc/self/ns/mnt"))
    inner = {each.path for each in own_table if is_within(each.path, path)} - {path}
    holders = [pid for pid in here if _holds(pid, path, inner)]
    containers = []
    for pids in by_namespace.values():
        copies = [each for each in _table(pids[0]) if _shows_files_of(each, mount)]
        if any(not _follows(copy, own_table) for copy in copies):
            containers.append(pids[0])
        elif any(copy.path == path for copy in copies):
            holders += [pid for pid in pids if _holds(pid, path, inner)]
    if {os.getpid(), *(each.pid for each in psutil.Process().parents())} & {*holders}:
        raise HostError(
            f"gpud itself, or the shell that started it, is using {path}",
            "change to another folder, and run it from there",
        )
    return MountUsers(_described(holders), _described(containers))


def _table(pid: int) -> tuple[Mounted, ...]:
    with suppress(OSError):
        return mountinfo.parse(os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()))
    return ()


def _shows_files_of(copy: Mounted, mount: Mounted) -> bool:
    return copy.device == mount.device and is_within(copy.root, mount.root)


def _follows(copy: Mounted, own_table: tuple[Mounted, ...]) -> bool:
    """A sandboxed service has such a copy of every mount, and loses it at an unmount."""
    groups = {tag.partition(":")[2] for tag in copy.propagation}
    return any(
        mount.path == copy.path and groups & {tag.partition(":")[2] for tag in mount.propagation}
        for mount in own_table
    )


def _holds(pid: int, path: str, inner_mounts: set[str]) -> bool:
    return any(
        is_within(used, path) and not any(is_within(used, each) for each in inner_mounts)
        for used in (each.removesuffix(" (deleted)") for each in _paths_used(pid))
    )


def _paths_used(pid: int) -> Iterator[str]:
    links = ["cwd", "root", "exe"]
    with suppress(OSError):
        links += [f"fd/{number}" for number in os.listdir(f"/proc/{pid}/fd")]
    for link in links:
        with suppress(OSError):
            yield os.readlink(f"/proc/{pid}/{link}")
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/maps").read_bytes().split(b"\n"):
            yield from map(os.fsdecode, line.split(None, 5)[5:])


def _described(pids: Iterable[int]) -> tuple[Process, ...]:
    return tuple(process for pid in pids if (process := describe(pid)))
