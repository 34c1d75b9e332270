"""What would lose its disk if a session ended."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.host.base import Host
from gpud.kinds.filesystems import read_mounts
from gpud.kinds.iscsi.sessions import Disk, Session


@dataclass(frozen=True)
class Use:
    mounts: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    """Each in words."""


def read_use(host: Host, session: Session) -> Use:
    table = read_mounts(host)
    swaps = (host.read_text("/proc/swaps") or "").split()
    mounts: list[str] = []
    others: list[str] = []
    for disk in (disk for lun in session.luns for disk in lun.path_disk.with_all_above()):
        names = disk.path, f"/dev/mapper/{disk.map_name}"
        here = [each.path for each in table if each.device == disk.number or each.source in names]
        mounts += here
        if disk.path in swaps:
            others.append(f"{disk.path} is swap space")
        if not here and any(host.stat(f"/sys/fs/{kind}/{disk.name}") for kind in ("ext4", "xfs")):
            others.append(f"{disk.path} is still mounted in a container, or after `umount -l`")
        others += [f"{_name(each)} is built on it" for each in disk.above if _is_foreign(each)]
        others += [
            f"{process} has {disk.path} open"
            for process in host.holders(disk.path)
            if process.name not in ("multipathd", "systemd-udevd", "(udev-worker)")
        ]
    return Use(tuple(mounts), tuple(others))


def _is_foreign(disk: Disk) -> bool:
    return disk.partition is None and not disk.is_multipath


def _name(disk: Disk) -> str:
    return f"/dev/mapper/{disk.map_name}" if disk.map_name else disk.path
