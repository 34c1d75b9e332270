"""mount, umount and findmnt, the mount table, and fstab at boot."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from gpud.host.base import Completed
from gpud.host.errors import DeadlineError
from gpud.sim import iscsi, nfs
from gpud.sim.machine import Machine
from gpud.sim.nfs import RefusalError
from gpud.sim.state import CLUSTER_FILESYSTEMS, NodeState, SimMount

_ROOT = SimMount(1, 0, "/", "/dev/md0", "ext4", "9:0", ["rw", "relatime"], "/")
_RESTRICTIONS = "nosuid", "nodev", "noexec", "nodiratime", "nosymfollow"
_GENERIC = {
    *(*_RESTRICTIONS, "rw", "suid", "dev", "exec", "diratime", "noatime", "relatime"),
    *("atime", "symfollow"),
    *("strictatime", "defaults", "auto", "noauto", "nofail", "_netdev", "bind", "rbind"),
}
# Files that no path leads to at present are kept under these.
_VOLUMES, _COVERED = "/.volumes", "/.covered"


@lru_cache(maxsize=4096)
def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def holder(state: NodeState, path: str) -> SimMount:
    for each in reversed(state.storage.mounts):
        if within(path, each.path):
            return each
    return _ROOT


def is_hung(state: NodeState, mount: SimMount) -> bool:
    return mount.server in state.storage.down


def mountinfo(state: NodeState) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", text)

    return "".join(
        f"{each.id} {each.parent} {each.device} {escaped(each.root)} {escaped(each.path)} "
        f"{','.join(each.flags)} shared:{each.id} - {each.type} {escaped(each.source)} "
        f"{','.join(state.storage.superblocks.get(each.device, ['rw']))}\n"
        for each in (_ROOT, *state.storage.mounts)
    )


def fstab_rows(text: str | None) -> list[list[str]]:
    rows = [row.split() for row in (text or "").split("\n") if not row.lstrip().startswith("#")]
    return [
        [re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), word) for word in [*row, ""][:4]]
        for row in rows
        if len(row) > 2 and all(word.isdecimal() for word in row[4:6])
    ]


def findmnt(machine: Machine, args: Sequence[str]) -> Completed:
    rows = fstab_rows(machine.text(args[args.index("--tab-file") + 1]))
    listed = [dict(zip(("source", "target", "fstype"), row, strict=False)) for row in rows]
    return Completed(0, json.dumps({"filesystems": listed}))


def mount(machine: Machine, args: Sequence[str]) -> Completed:
    words = [word for word in args if word != "-i"]
    given = dict(zip(words[::2], words[1::2], strict=True))
    path, options = given["--target"], given.get("-o", "")
    try:
        if options.startswith("remount"):
            machine.mutate(f"remount {path}", _remount, machine.state, path, options)
            return Completed(0)
        rows = [[given["--source"], path, given["-t"], options]] if "--source" in given else []
        rows += [
            row for row in fstab_rows(machine.text("/etc/fstab")) if machine.follow(row[1]) == path
        ]
        if not rows:
            raise RefusalError(f"mount: {path}: can't find in /etc/fstab.")
        source, _, kind, listed = rows[0]
        new, superblock = _prepare(machine, source, path, kind, listed)
    except RefusalError as refusal:
        return Completed(32, stderr=f"{refusal}\n")
    machine.mutate(f"mount {path}", _attach, machine, new, superblock)
    return Completed(0)


def umount(
    machine: Machine, args: Sequence[str], notify: Callable[[Machine, str], None]
) -> Completed:
    state, path = machine.state, args[-1]
    top = holder(state, path)
    if top.path != path:
        return Completed(32, stderr=f"umount: {path}: not mounted.\n")
    if is_hung(state, top):
        raise DeadlineError(f"`umount {path}` did not finish", "run it by hand to see why")
    if _is_busy(state, top):
        return Completed(32, stderr=f"umount: {path}: target is busy.\n")

    def change() -> None:
        _detach(state, top)
        notify(machine, path)

    machine.mutate(f"unmount {path}", change)
    return Completed(0)


def _is_busy(state: NodeState, top: SimMount) -> bool:
    used = [each for process in state.processes for each in process.paths]
    return any(within(each, top.path) for each in used) or any(
        each.parent == top.id for each in state.storage.mounts
    )


def mount_for_systemd(machine: Machine, path: str) -> None:
    rows = [row for row in fstab_rows(machine.state.storage.loaded_fstab) if row[1] == path]
    for row in rows[:1]:
        with suppress(RefusalError):
            _attach(machine, *_prepare(machine, row[0], path, row[2], row[3]))


def unmount_for_systemd(state: NodeState, path: str) -> None:
    top = holder(state, path)
    if top is not _ROOT and not _is_busy(state, top):
        _detach(state, top)


def unmount_all(state: NodeState) -> None:
    for each in reversed([*state.storage.mounts]):
        _detach(state, each)


def mount_at_boot(machine: Machine) -> None:
    storage = machine.state.storage
    storage.loaded_fstab, storage.emergency = machine.text("/etc/fstab"), False
    rows = [row for row in fstab_rows(storage.loaded_fstab) if row[1] not in ("/", "none")]
    for source, target, kind, options in sorted(rows, key=lambda row: (row[2] == "none", row[1])):
        path, words = machine.follow(target), options.split(",")
        late = "_netdev" in words or kind.startswith("nfs")
        try:
            new, superblock = _prepare(machine, source, path, kind, options, network=late)
        except RefusalError:
            storage.emergency |= not late and not {"nofail", "noauto"} & {*words}
            continue
        if "noauto" not in words and holder(machine.state, path).path != path:
            _attach(machine, new, superblock)


def _flags(words: Sequence[str]) -> list[str]:
    atime = ["noatime"] if "noatime" in words else [] if "strictatime" in words else ["relatime"]
    return ["ro" if "ro" in words else "rw", *(w for w in _RESTRICTIONS if w in words), *atime]


def _prepare(
    machine: Machine, source: str, path: str, kind: str, options: str, network: bool = True
) -> tuple[SimMount, list[str]]:
    state, words = machine.state, options.split(",")
    own = [word for word in words if word and word not in _GENERIC and word[:2] != "x-"]
    number = state.next_serial() + 1
    new = SimMount(
        number, holder(state, path).id, path, source, kind, f"0:{number}", _flags(words), ""
    )
    superblock = [new.flags[0], *(word for word in own if word not in ("ro", "async"))]
    if "bind" in words:
        origin = holder(state, source)
        if source not in state.files:
            raise RefusalError(f"mount: {path}: special device {source} does not exist.")
        inner = "/" + source[len(origin.path) :].lstrip("/")
        new.source, new.type, new.device = origin.source, origin.type, origin.device
        new.root, new.server = inner, origin.server
        if origin.server and origin.type.startswith("nfs"):
            new.source, new.root = origin.source + inner.rstrip("/"), "/"
        return new, state.storage.superblocks.get(origin.device, ["rw"])
    if kind.startswith("nfs"):
        asked = dict(word.partition("=")[::2] for word in own)
        new.device, superblock = nfs.superblock(state, source, asked)
        new.type = "nfs" if "vers=3" in superblock else "nfs4"
        new.server, new.volume = nfs.server_of(source), source.replace("/", "|")
    elif kind == "tmpfs":
        superblock = [_in_kilobytes(word) for word in superblock]
    elif kind not in CLUSTER_FILESYSTEMS:
        _on_device(machine, new, network)
    return new, superblock


def _on_device(machine: Machine, new: SimMount, network: bool) -> None:
    tag, equals, name = new.source.partition("=")
    path = machine.follow(f"/dev/disk/by-{tag.lower()}/{name}" if equals else new.source)
    found = [each for each in iscsi.devices(machine.state) if f"/dev/{each.name}" == path]
    if not found or (found[0].session and not network):
        raise RefusalError(f"mount: {new.path}: special device {new.source} does not exist.")
    if found[0].disk.type != new.type:
        raise RefusalError(f"mount: {new.path}: wrong fs type, bad option, bad superblock.")
    new.source, new.device, new.volume = path, found[0].number, found[0].disk.wwid
    new.server = found[0].session.address if found[0].session else ""


def _in_kilobytes(word: str) -> str:
    size = re.fullmatch(r"size=(\d+)([kmg])", word.lower())
    return f"size={int(size[1]) << 10 * 'kmg'.index(size[2])}k" if size else word


def _remount(state: NodeState, path: str, options: str) -> None:
    top, words = holder(state, path), options.split(",")
    top.flags = _flags(words)
    if "bind" not in words:
        sizes = [_in_kilobytes(word) for word in words if word.startswith("size=")]
        old = state.storage.superblocks[top.device][1:]
        kept = [word for word in old if not (sizes and word.startswith("size="))]
        state.storage.superblocks[top.device] = [top.flags[0], *kept, *sizes]


def _move_files(state: NodeState, folder: str, new_folder: str | None) -> None:
    for path in [path for path in state.files if path.startswith(f"{folder}/")]:
        file = state.files.pop(path)
        if new_folder:
            state.files[new_folder + path[len(folder) :]] = file


def _attach(machine: Machine, new: SimMount, superblock: list[str]) -> None:
    state = machine.state
    if new.path not in state.files:
        machine.put_file(new.path, None, 0o755)
    _move_files(state, new.path, f"{_COVERED}/{new.id}")
    if new.volume:
        _move_files(state, f"{_VOLUMES}/{new.volume}", new.path)
    if all(each.device != new.device for each in state.storage.mounts):
        state.storage.superblocks[new.device] = superblock
    state.storage.mounts.append(new)


def _detach(state: NodeState, top: SimMount) -> None:
    _move_files(state, top.path, top.volume and f"{_VOLUMES}/{top.volume}")
    _move_files(state, f"{_COVERED}/{top.id}", top.path)
    state.storage.mounts.remove(top)
