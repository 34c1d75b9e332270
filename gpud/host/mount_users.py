"""Who uses a mount. It reads only /proc: psutil's lists of files would stat a dead server."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from gpud.host import mountinfo
from gpud.host.base import MountUsers, Process
from gpud.host.errors import HostError
from gpud.host.mountinfo import Mounted, is_within
from gpud.host.processes import describe

Table = tuple[Mounted, ...]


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
    tables = {pids[0]: _table(pids[0]) for pids in by_namespace.values()}
    masters = masters_in([own_table, *tables.values()])
    holders = [pid for pid in here if _holds(pid, mount, own_table)]
    containers = []
    for pids in by_namespace.values():
        table = tables[pids[0]]
        copies = [each for each in table if _shows_files_of(each, mount)]
        originals = {copy: original_of(copy, table, own_table, masters) for copy in copies}
        if None in originals.values():
            containers.append(pids[0])
            continue
        for copy in (each for each in copies if originals[each] == mount):
            users = [pid for pid in pids if _holds(pid, copy, table)]
            # A sandboxed service sees it where the host does. Anywhere else, it is a volume.
            if copy.path == path:
                holders += users
            else:
                containers += users[:1]
    if {os.getpid(), *(each.pid for each in psutil.Process().parents())} & {*holders}:
        raise HostError(
            f"gpud itself, or the shell that started it, is using {path}",
            "change to another folder, and run it from there",
        )
    return MountUsers(_described(holders), _described(containers))


def of_folders(folders: Collection[str]) -> dict[str, tuple[Process, ...]]:
    own_table = _table(os.getpid())
    places = {}
    for folder in folders:
        above = [each for each in reversed(own_table) if is_within(folder, each.path)]
        if mount := max(above, key=lambda each: len(each.path), default=None):
            place = os.path.normpath(f"/./{mount.root}/{folder.removeprefix(mount.path)}")
            places[mount.device, place] = folder
    users = defaultdict(list)
    own = os.readlink("/proc/self/ns/mnt")
    seen = {own}
    for pid in psutil.pids():
        with suppress(OSError):
            namespace = os.readlink(f"/proc/{pid}/ns/mnt")
            used = {path for path in _paths_used(pid) if path in folders}
            # One process stands for its container.
            for each in _table(pid) if namespace not in seen else ():
                if folder_there := places.get((each.device, each.root)):
                    used.add(folder_there)
            seen.add(namespace)
            for folder in used:
                users[folder].append(pid)
    return {folder: _described(pids) for folder, pids in users.items()}


def _table(pid: int) -> Table:
    with suppress(OSError):
        return mountinfo.parse(os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()))
    return ()


def _shows_files_of(copy: Mounted, mount: Mounted) -> bool:
    return copy.device == mount.device and is_within(copy.root, mount.root)


def masters_in(tables: Iterable[Table]) -> dict[str, str]:
    """For each peer group that is a slave, the group that it gets its mounts and unmounts from."""
    pairs = ((_group(m, "shared"), _group(m, "master")) for table in tables for m in table)
    return {group: master for group, master in pairs if group and master}


def original_of(
    copy: Mounted, table: Table, own_table: Table, masters: Mapping[str, str]
) -> Mounted | None:
    """The host's mount whose unmount takes this copy away too.

    An unmount spreads through the mounts that it sits on, whatever their paths. So a sandboxed
    service loses its copy, and so does a slave bind of `/`. A bind of the mount itself stays.
    So does a copy with a mount inside it that stays, unless that one covers it whole.
    """
    parent = _parent(copy, table)
    inside = (each for each in table if each.parent == copy.id and each.path != copy.path)
    if parent is None or not all(original_of(each, table, own_table, masters) for each in inside):
        return None
    groups = {_group(parent, "shared"), _group(parent, "master")}
    while above := {masters[each] for each in groups if each in masters} - groups:
        groups |= above
    for mount in reversed(own_table):
        own_parent = _parent(mount, own_table) if mount.device == copy.device else None
        spreads = own_parent and _group(own_parent, "shared") in groups - {""}
        if own_parent and spreads and _place(mount, own_parent) == _place(copy, parent):
            return mount
    return None


def _group(mount: Mounted, role: str) -> str:
    tags = (tag.partition(":") for tag in mount.propagation)
    return next((group for name, _, group in tags if name == role), "")


def _parent(mount: Mounted, table: Table) -> Mounted | None:
    return next((each for each in table if each.id == mount.parent and each is not mount), None)


def _place(mount: Mounted, parent: Mounted) -> str:
    """The folder that it is mounted on, within the parent's filesystem."""
    return os.path.normpath(f"/./{parent.root}/{mount.path.removeprefix(parent.path)}")


def _holds(pid: int, mount: Mounted, table: Table) -> bool:
    path = mount.path
    inner_mounts = {each.path for each in table if is_within(each.path, path)} - {path}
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
