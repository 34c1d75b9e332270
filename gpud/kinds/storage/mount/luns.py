"""Finding the disk of a LUN, and a name for it that holds across boots."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host
from gpud.kinds.storage.mount.sources import Source, device_path
from gpud.kinds.storage.mount.spec import LunSource, MountEntry
from gpud.system.filesystems import Mounted, read_mounts
from gpud.system.fstab import Line
from gpud.system.iscsi.sessions import Disk, Lun, Session, plain_wwid, read_sessions, sessions_of
from gpud.system.iscsi.use import is_mounted

_BY_PATH = "/dev/disk/by-path"


def identify_lun(
    host: Host,
    context: Context,
    entry: MountEntry,
    source: LunSource,
    line: Line | None,
    live: Mounted | None,
) -> Source:
    login = entry.login_in(context.desired.entries)
    every = context.read_once(read_sessions, host)
    sessions = sessions_of(every, login.logins if login else ())
    # A mount may still run over a portal or a transport that the file no longer names.
    related = [each for each in every if login and each.login.key.target == login.target.lower()]
    named = [lun for each in related for lun in each.luns if _is_named(source, lun)]
    wwids = {lun.wwid for lun in named} - {""}
    twins = named + [lun for each in every for lun in each.luns if lun.wwid in wwids]
    is_live = live is not None and live.device in {each.number for each in _disks(twins, source)}
    luns = [lun for each in sessions if each.alive for lun in each.luns if lun in named]
    disks = _disks(luns, source)
    # One filesystem mounted through two paths is corrupted just as by two nodes.
    others = [each for each in context.read_once(read_mounts, host) if each != live]
    paths = {disk.name: disk for disk in _disks(twins, source)}.values()
    taken = [disk for disk in paths if _is_taken(host, disk, others, live)]
    disks = [disk for disk in disks if disk in taken or not taken]
    if not disks or len({lun.wwid for lun in luns}) > 1:
        missing = _why_missing(source, sessions, luns, taken)
        known = line is not None
        return Source("", is_live, known, remote=True, missing=missing, lacks_login=not sessions)
    # sdX and dm-N change from boot to boot.
    stable = line and not re.fullmatch(r"/dev/(sd[a-z]+\d*|dm-\d+)", line.source)
    path = device_path(line.source) if line and stable else None
    listed = next((disk for disk in disks if path and host.resolve(path) == disk.path), None)
    disk = listed or disks[0]
    text = line.source if line and listed else _stable_name(host, disk)
    warning = ""
    if len(luns) > 1 and not disk.map_uuid:
        warning = f"{source} has no multipath map, so one portal serves it"
    return Source(
        text,
        is_live,
        listed is not None,
        disk.path,
        remote=True,
        other_paths=tuple(each for each in paths if each != disk),
        is_taken=bool(taken),
        missing=None if text else Blocker(f"udev has not named {disk.path}", "wait", waiting=True),
        warning=warning,
    )


def _is_taken(host: Host, disk: Disk, others: Sequence[Mounted], live: Mounted | None) -> bool:
    if live and live.device == disk.number:
        return any(each.device == disk.number for each in others)
    return is_mounted(host, disk, others)


def _is_named(source: LunSource, lun: Lun) -> bool:
    by_wwid = not source.wwid or plain_wwid(source.wwid) == plain_wwid(lun.wwid)
    return by_wwid and source.lun in (None, lun.number)


def _disks(luns: Sequence[Lun], source: LunSource) -> list[Disk]:
    if not source.partition:
        return [lun.disk for lun in luns]
    return [part for lun in luns for part in lun.disk.above if part.partition == source.partition]


def _stable_name(host: Host, disk: Disk) -> str:
    """By portal, target and LUN, because a LUN's clone has the same filesystem UUID."""
    links = [f"{_BY_PATH}/{name}" for name in host.listdir(_BY_PATH) if "-iscsi-" in name]
    links = [f"/dev/disk/by-id/dm-uuid-{disk.map_uuid}"] if disk.map_uuid else links
    return next((link for link in links if host.resolve(link) == disk.path), "")


def _why_missing(
    source: LunSource, sessions: Sequence[Session], luns: Sequence[Lun], taken: Sequence[Disk]
) -> Blocker:
    if not any(each.alive for each in sessions):
        cure = f"see iscsi[{source.iscsi}]"
        return Blocker(f"there is no working login to {source.iscsi}", cure, waiting=True)
    if len({lun.wwid for lun in luns}) > 1:
        return Blocker(f"the portals show different disks as {source}", "add `wwid` to `source`")
    if taken:
        return Blocker(
            f"{source} is mounted through another path, {taken[0].path}",
            "unmount that once it is idle; a container or `umount -l` can keep it mounted unseen",
        )
    if luns:
        return Blocker(f"there is no {source}", f"see `lsblk {luns[0].disk.path}`")
    seen = {f"LUN {lun.number} ({lun.wwid})": None for each in sessions for lun in each.luns}
    guard = f" with the WWID {source.wwid}" if source.wwid and source.lun is not None else ""
    return Blocker(
        f"there is no {source}{guard}; the target shows {', '.join(seen) or 'no LUN'}",
        "correct `source`; for a LUN that is new, run `iscsiadm -m session --rescan`",
    )
