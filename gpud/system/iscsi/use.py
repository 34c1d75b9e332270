"""What would lose its disk if a session ended."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import DeadlineError
from gpud.system.filesystems import Mounted, read_mounts
from gpud.system.iscsi.sessions import Disk, Session


@dataclass(frozen=True)
class Use:
    mounts: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    """Each in words."""


def read_use(host: Host, session: Session) -> Use:
    table = read_mounts(host)
    mounts: list[str] = []
    others: list[str] = []
    for disk in (disk for lun in session.luns for disk in lun.path_disk.with_all_above()):
        names = disk.path, f"/dev/mapper/{disk.map_name}"
        here = [each.path for each in table if each.device == disk.number or each.source in names]
        mounts += here
        if not here and not disk.above and _is_claimed(host, disk):
            others.append(
                f"the kernel holds {disk.path}: as swap, in a pool, or mounted in a container or "
                "after `umount -l`"
            )
        others += [f"{_name(each)} is built on it" for each in disk.above if _is_foreign(each)]
        others += [
            f"{process} has {disk.path} open"
            for process in host.holders(disk.path)
            if process.name not in ("multipathd", "systemd-udevd", "(udev-worker)")
        ]
    return Use(tuple(mounts), tuple(others))


def is_mounted(host: Host, disk: Disk, mounts: Sequence[Mounted]) -> bool:
    """Also in a container or after `umount -l`, which the mount table does not show."""
    return any(each.device == disk.number for each in mounts) or any(
        host.stat(f"/sys/fs/{kind}/{disk.name}") for kind in ("ext4", "xfs")
    )


def _is_claimed(host: Host, disk: Disk) -> bool:
    with suppress(DeadlineError):
        return host.isolated(disk.path, 10, lambda: host.is_claimed(disk.path))
    return True


def _is_foreign(disk: Disk) -> bool:
    return disk.partition is None and not disk.is_multipath


def _name(disk: Disk) -> str:
    return f"/dev/mapper/{disk.map_name}" if disk.map_name else disk.path
