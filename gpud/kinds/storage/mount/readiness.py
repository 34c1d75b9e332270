"""What is checked before a mount is tried, so that no working one is taken down in vain."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import suppress

from gpud.core.steps import Blocker
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.storage.mount import health, options
from gpud.kinds.storage.mount.secrets import secret_files
from gpud.kinds.storage.mount.spec import split_export
from gpud.kinds.storage.mount.state import MountState
from gpud.system.filesystems import NFS_TYPES, files_in
from gpud.system.network import port_open, silence
from gpud.system.trust import WritableByOthersError, require_private

_HELPERS = {
    **dict.fromkeys(NFS_TYPES, ("mount.nfs", "nfs-common (on RHEL, nfs-utils)")),
    "cifs": ("mount.cifs", "cifs-utils"),
    "lustre": ("mount.lustre", "lustre-client-utils (on RHEL, lustre-client)"),
    "glusterfs": ("mount.glusterfs", "glusterfs-client"),
}
_BEEGFS_MOUNTS = "/etc/beegfs/beegfs-mounts.conf"
_NFS_PORT, _PORTMAPPER = 2049, 111
_EXT_FEATURES, _EXT_NEEDS_RECOVERY = 1024 + 0x60, 0x4


def obstacles(host: Host, state: MountState) -> list[Blocker]:
    """May touch the mount point, the device and the network, so it runs in a child."""
    found = [*_secret_files(host, state)]
    if state.entry.state == "present":
        # Whoever mounts it next, be it the boot, does not look first.
        return found if state.top else [*found, *_hidden_files(host, state)]
    found += _tools(host, state)
    if state.need == "mount":
        found += _mount_point(host, state)
    if state.source.device and not state.source.missing:
        found += _filesystem(host, state)
    export = split_export(state.source.text) if state.entry.type in NFS_TYPES else None
    wanted = options.meaning(state.entry.options)
    if export and wanted.get("proto", "tcp") == "tcp" and not state.entry.automounts:
        named = [int(wanted["port"])] if wanted.get("port", "").isdecimal() else []
        ports = [port for port in named if 0 < port < 65536] or [_NFS_PORT]
        if not named and not wanted.get("vers", "").startswith("4"):
            ports.append(_PORTMAPPER)
        if not port_open(host, export[0], *ports):
            found.append(silence(f"the NFS server {export[0]}"))
    return found


def in_own_namespace(host: Host) -> bool:
    """Without root it cannot be told, and nothing is mounted either."""
    with suppress(HostError):
        own, system = (host.stat(f"/proc/{pid}/ns/mnt") for pid in ("self", 1))
        return bool(own and system and own.target != system.target)
    return False


def _tools(host: Host, state: MountState) -> Iterator[Blocker]:
    helper, package = _HELPERS.get(state.entry.fstab_type, ("mount", "util-linux"))
    if not host.has_program(helper):
        yield Blocker(f"{helper} is not installed", f"install {package}")
    if state.entry.type == "beegfs":
        listed = [row.split()[:1] for row in (host.read_text(_BEEGFS_MOUNTS) or "").split("\n")]
        if [state.path] in listed:
            yield Blocker(f"{_BEEGFS_MOUNTS} mounts it too", "remove it there, or remove the entry")


def _secret_files(host: Host, state: MountState) -> Iterator[Blocker]:
    for path in secret_files(state.entry.options):
        try:
            require_private(host, path)
        except WritableByOthersError as error:
            yield Blocker(error.reason, error.fix)


def _mount_point(host: Host, state: MountState) -> Iterator[Blocker]:
    if state.inner:
        yield Blocker(
            f"it would hide the mount on {state.inner[0]}", "unmount that once it is idle"
        )
    else:
        yield from _hidden_files(host, state)


def _hidden_files(host: Host, state: MountState) -> Iterator[Blocker]:
    info = host.stat(state.path)
    if info and info.type != "directory":
        yield Blocker(f"{state.path} is not a folder", "move it away")
    elif state.entry.hide_files or state.record.uncovered is True:
        return
    elif (files := files_in(host, state.path, state.inner)) and files != state.record.uncovered:
        yield Blocker(
            f"it would hide what is in that folder, such as {', '.join(files)}",
            "move that away, or write hide_files = true",
        )


def _is_new_here(state: MountState) -> bool:
    return state.source.remote and not (
        state.lines or state.record.model_fields_set or state.source.is_taken
    )


def _journal_is_open(host: Host, device: str) -> bool:
    superblock = host.read(device, _EXT_FEATURES + 1) or b""
    return any(byte & _EXT_NEEDS_RECOVERY for byte in superblock[_EXT_FEATURES:])


def _filesystem(host: Host, state: MountState) -> Iterator[Blocker]:
    device, wanted = state.source.device, state.entry.fstab_type
    name = state.source.text or device
    answer = host.run(["blkid", "-p", "-o", "export", device], health.DEADLINE / 2)
    facts = dict(line.partition("=")[::2] for line in answer.stdout.splitlines())
    if found := facts.get("TYPE"):
        if wanted not in (found, "auto") and (wanted, found[:3]) != ("ext4", "ext"):
            yield Blocker(f"{state.entry.source} holds {found}, not {wanted}", "correct the entry")
        elif found.startswith("ext") and _is_new_here(state) and _journal_is_open(host, device):
            yield Blocker(
                f"{state.entry.source} is mounted on another node, or was not unmounted cleanly",
                f"unmount it there once it is idle; or if no node has it, run `e2fsck -p {name}`",
            )
    elif "PTTYPE" in facts:
        yield Blocker(f"{state.entry.source} has partitions", "name one of them as `source`")
    # blkid also finds nothing on a device that it cannot read.
    elif (host.read(device, 1 << 20) or b"?").strip(b"\0"):
        yield Blocker(f"{name} holds data, but no known filesystem", f"see `wipefs {device}`")
    else:
        make = shlex.join([f"mkfs.{'xfs' if wanted == 'auto' else wanted}", name])
        yield Blocker(
            f"{state.entry.source} has no filesystem",
            f"gpud never formats; if it is the right disk, run `{make}`",
        )
