"""What `gpud doctor` looks for among the mounts and in fstab."""

from __future__ import annotations

import json
from collections.abc import Iterator

from gpud.core.context import Context
from gpud.core.faults import Check, Fault, snippet
from gpud.host.base import Host
from gpud.host.errors import BrokenMountError
from gpud.kinds.storage.mount import options
from gpud.kinds.storage.mount.sources import device_path
from gpud.kinds.storage.mount.spec import MountEntry
from gpud.system import fstab
from gpud.system.filesystems import KNOWN_TO_SYSTEMD, is_network, read_mounts, read_troubles
from gpud.system.fstab import holds_secret, public_source
from gpud.system.iscsi.sessions import devices_behind, read_sessions
from gpud.system.network import unloadable


def unanswering(host: Host, context: Context) -> Iterator[Fault]:
    mounts = {each.path: each for each in context.read_once(read_mounts, host)}
    remote = [path for path, mount in mounts.items() if is_network(mount.type)]
    lines = {line.path: line for line in fstab.read(host)}
    for path, error in read_troubles(host, remote).items():
        evidence = f"{public_source(mounts[path].source)} on {path}: {error}"
        if isinstance(error, BrokenMountError):
            yield Fault(
                "mount-stale",
                f'programs fail with "Stale file handle" in {path}',
                "the exported folder was replaced on the server since it was mounted",
                (evidence,),
                "once nothing uses it, unmount and mount it; gpud does that for a declared mount",
                _snippet(lines[path], context) if path in lines else "",
            )
        else:
            yield Fault(
                "mount-hung",
                f"whatever touches {path} hangs, `df` included",
                "its server does not answer",
                (evidence,),
                "bring the server or the network back; the mount then recovers by itself",
            )


def boot_stoppers(host: Host, context: Context) -> Iterator[Fault]:
    over_iscsi = devices_behind(context.read_once(read_sessions, host))
    for line in fstab.read(host):
        harmless = {"nofail", "noauto", "_netdev", "x-systemd.automount"} & {*line.options}
        if harmless or line.type in (*KNOWN_TO_SYSTEMD, "swap") or line.path[:1] != "/":
            continue
        path = device_path(line.source)
        device = host.resolve(path) if path else None
        cure = "add `nofail` to its options, or remove the line"
        if len(line.text.split()) < 3:
            cause = "it has no filesystem type, so `mount` skips it while systemd waits for it"
        elif is_network(line.type) or device in over_iscsi or "-iscsi-" in line.source:
            cause = "it needs the network, but the boot waits for it before the network is up"
            cure = "add `_netdev,nofail` to its options"
        elif device and line.path != "/" and host.stat(device) is None:
            cause = "its device is not there, and the boot waits for it"
        else:
            continue
        yield Fault(
            "fstab-stops-boot",
            "the next boot can end in emergency mode, with no network",
            f"line {line.number} of {fstab.PATH}: {cause}",
            (f"{public_source(line.source)} on {line.target}",),
            cure,
            _snippet(line, context, "nofail") if is_network(line.type) else "",
        )


def rdma_module(host: Host, context: Context) -> Iterator[Fault]:
    lines = [each for each in fstab.read(host) if options.over_rdma(each.options)]
    if lines:
        yield from unloadable(host, "rpcrdma", f"{lines[0].path} is mounted over RDMA")


def _snippet(line: fstab.Line, context: Context, *added: str) -> str:
    keys = {
        "path": line.path,
        "source": line.source,
        "type": line.type,
        "options": [*(each for each in line.options if each != "defaults"), *added],
    }
    declared = any(entry.path == line.path for entry in context.desired.of(MountEntry))
    if declared or holds_secret(line.source, line.options):
        return ""
    rows = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    return snippet("mount", context, *rows)


CHECKS: tuple[Check, ...] = (unanswering, boot_stoppers, rdma_module)
