"""What an entry's source is on this node, and whether a line or a mount names the same."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host
from gpud.kinds.storage.mount import health
from gpud.kinds.storage.mount.spec import MountEntry, split_export
from gpud.system.filesystems import NFS_TYPES, Mounted, holding, is_network, read_mounts
from gpud.system.fstab import Line
from gpud.system.iscsi.sessions import Disk, devices_behind, read_sessions

_TAG = re.compile(r"""(UUID|LABEL|PARTUUID|PARTLABEL)=["']?(.*?)["']?""")


@dataclass(frozen=True)
class Source:
    text: str
    """For fstab. Empty while it is not known."""
    is_live: bool = False
    is_in_fstab: bool = False
    device: str = ""
    remote: bool = False
    missing: Blocker | None = None
    lacks_login: bool = False
    warning: str = ""
    other_paths: tuple[Disk, ...] = ()
    """The same LUN through other portals."""
    is_taken: bool = False
    """This node has the LUN mounted elsewhere too."""


def device_path(source: str) -> str | None:
    if tag := _TAG.fullmatch(source):
        name = re.sub(r"[^\w#+.:=@-]", lambda found: f"\\x{ord(found[0]):02x}", tag[2])
        return f"/dev/disk/by-{tag[1].lower()}/{name}"
    return source if source.startswith("/dev/") else None


def identify(
    host: Host, context: Context, entry: MountEntry, line: Line | None, live: Mounted | None
) -> Source:
    """For any source but a LUN."""
    source = entry.source
    if not isinstance(source, str):
        return Source("", is_live=True, is_in_fstab=True)
    if entry.is_bind:
        return _bind(host, context.read_once(read_mounts, host), source, line, live)
    if path := device_path(source):
        return _device(host, context, source, path, line, live)
    if entry.type in NFS_TYPES:
        export = split_export(source)
        is_live = live and live.type in NFS_TYPES and split_export(live.source) == export
        in_fstab = line and split_export(line.source) == export
    else:
        is_live = live and _is_other(host, entry, source, live)
        in_fstab = line and (line.source == source or entry.type == "tmpfs")
    return Source(source, bool(is_live), bool(in_fstab), remote=is_network(entry.fstab_type))


def _is_other(host: Host, entry: MountEntry, source: str, live: Mounted) -> bool:
    if live.source.startswith("/dev/loop"):
        backing = f"/sys/class/block/{posixpath.basename(live.source)}/loop/backing_file"
        return (host.read_text(backing) or "").strip() == source
    if entry.fstab_type not in (live.type, "auto", *live.type.split(".")):
        return False
    if entry.type in ("lustre", "ceph", "glusterfs"):
        # The kernel may show the servers as numbers, so only what follows them compares.
        return len({each.rpartition(":")[2].strip("/") for each in (live.source, source)}) == 1
    if entry.type == "beegfs":
        return (
            live.option("cfgFile") is None or f"cfgFile={live.option('cfgFile')}" in entry.options
        )
    return entry.type not in ("cifs", "smb3") or live.source.rstrip("/") == source.rstrip("/")


def _device(
    host: Host, context: Context, source: str, path: str, line: Line | None, live: Mounted | None
) -> Source:
    device = host.resolve(path)
    exists = host.stat(device) is not None
    number = (host.read_text(f"/sys/class/block/{posixpath.basename(device)}/dev") or "").strip()
    in_fstab = line is not None and device_path(line.source) == path
    # btrfs shows a number of its own. A link can be gone while the mount made through it is fine.
    is_live = live is not None and (
        (live.device == number and live.root == "/")
        or (live.type == "btrfs" and host.resolve(live.source) == device)
        or (not exists and in_fstab and live.source.startswith("/dev/"))
    )
    sessions = (
        context.read_once(read_sessions, host) if device.startswith(("/dev/sd", "/dev/dm-")) else ()
    )
    return Source(
        source,
        is_live,
        in_fstab,
        device=device,
        remote=device in devices_behind(sessions),
        missing=None if exists else Blocker(f"there is no device {source}", "see `lsblk -f`"),
    )


def _bind(
    host: Host, mounts: Sequence[Mounted], source: str, line: Line | None, live: Mounted | None
) -> Source:
    def look() -> tuple[str, bool]:
        real = host.resolve(source, trusted=True)
        info = host.stat(real)
        return real, info is not None and info.type == "directory"

    real, exists = host.isolated(
        health.subject(holding(mounts, source).path), health.DEADLINE, look
    )
    holder = holding(mounts, real)
    inner = posixpath.relpath(real, holder.path)
    # NFS shows the folder in the source, and others in the root.
    origin, found = (
        (holder.source, live and live.source)
        if holder.type in NFS_TYPES
        else (holder.root, live and live.root)
    )
    same = live and live.device == holder.device and posixpath.normpath(f"{origin}/{inner}")
    return Source(
        source,
        is_live=bool(same) and str(same).replace("//", "/") == found,
        is_in_fstab=line is not None and line.source.rstrip("/") in (source.rstrip("/"), real),
        remote=is_network(holder.type),
        missing=None
        if exists
        else Blocker(f"there is no folder {source}", "make it with [[file]]"),
    )
