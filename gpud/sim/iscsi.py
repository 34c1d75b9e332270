"""iscsiadm, and the sessions and disks that the kernel and udev show for it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpud.host.base import Completed
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState, SimDisk, SimSession, SimTarget

UNIT = "open-iscsi.service"
_NODES = "/etc/iscsi/nodes"


class Device(NamedTuple):
    name: str
    number: str
    disk: SimDisk
    links: tuple[str, ...]
    session: SimSession | None = None
    lun: int = 0


def target_of(state: NodeState, name: str) -> SimTarget:
    serial = hashlib.sha256(name.encode()).hexdigest()[:24]
    luns = [SimDisk(f"naa.6001405{serial}{n}", kind) for n, kind in enumerate(("xfs", "ext4", ""))]
    return state.storage.targets.setdefault(name, SimTarget(luns))


def devices(state: NodeState) -> Iterator[Device]:
    for minor, (name, disk) in enumerate(state.storage.disks.items(), 1):
        yield Device(name, f"9:{minor}", disk, (f"by-label/{disk.label}", f"by-uuid/{disk.wwid}"))
    for session in state.storage.sessions:
        for lun, disk in enumerate(target_of(state, session.target).luns):
            name = "sd" + "".join(chr(ord("a") + int(digit)) for digit in f"{session.id}{lun}")
            links = (
                f"by-path/ip-{session.address}:{session.port}-iscsi-{session.target}-lun-{lun}",
                f"by-uuid/{disk.wwid[-8:]}",
            )
            yield Device(name, f"8:{session.id * 16 + lun}", disk, links, session, lun)


def run_udev(machine: Machine) -> None:
    files = machine.state.files
    machine.state.storage.sysfs = _describe(machine.state)
    for path in [path for path in files if path.startswith(("/dev/disk/", "/dev/sd"))]:
        del files[path]
    for device in devices(machine.state):
        machine.put_file(f"/dev/{device.name}", device.disk.type or "\0", 0o660)
        for link in device.links:
            machine.put_link(f"/dev/disk/{link}", f"../../{device.name}")


def sysfs(state: NodeState) -> dict[str, str]:
    return state.storage.sysfs | {
        f"/sys/class/iscsi_session/session{session.id}/state": (
            "FAILED\n" if session.address in state.storage.down else "LOGGED_IN\n"
        )
        for session in state.storage.sessions
    }


def _describe(state: NodeState) -> dict[str, str]:
    found: dict[str, str] = {}
    for session in state.storage.sessions:
        folder = f"/sys/class/iscsi_session/session{session.id}"
        connection = f"/sys/class/iscsi_connection/connection{session.id}:0"
        found |= {
            f"{folder}/targetname": session.target,
            f"{folder}/ifacename": session.interface,
            f"{connection}/persistent_address": session.address,
            f"{connection}/persistent_port": str(session.port),
        }
    for device in devices(state):
        found[f"/sys/class/block/{device.name}/dev"] = device.number
        found[f"/sys/class/block/{device.name}/size"] = str(1 << 31)
        if device.session:
            host = device.session.id
            folder = f"/sys/class/iscsi_session/session{host}/device/target{host}:0:0"
            found[f"{folder}/{host}:0:0:{device.lun}/wwid"] = device.disk.wwid
            found[f"{folder}/{host}:0:0:{device.lun}/vpd_pg83"] = ""
            found[f"{folder}/{host}:0:0:{device.lun}/block/{device.name}/dev"] = device.number
    return {path: f"{value}\n" for path, value in found.items()}


def blkid(machine: Machine, args: Sequence[str]) -> Completed:
    kinds = [each.disk.type for each in devices(machine.state) if f"/dev/{each.name}" == args[-1]]
    if not any(kinds) or kinds == ["unknown"]:
        return Completed(2)
    key = "PTTYPE" if kinds == ["gpt"] else "TYPE"
    return Completed(0, f"DEVNAME={args[-1]}\n{key}={kinds[0]}\n")


def iscsiadm(machine: Machine, args: Sequence[str]) -> Completed:
    match args:
        case ["-m", "node", "-T", target, "-p", portal, "-I", interface, *verb]:
            address, _, port = portal.partition(",")[0].rpartition(":")
            wanted = SimSession(0, target, address.strip("[]"), int(port), interface)
            return _on_node(machine, wanted, portal.partition(",")[2], verb)
    return Completed(7, stderr="iscsiadm: invalid arguments\n")


def log_in_at_boot(machine: Machine) -> None:
    machine.state.storage.sessions.clear()
    if UNIT in machine.state.enabled:
        log_in_automatic(machine)
    run_udev(machine)


def log_in_automatic(machine: Machine) -> bool:
    present = [_identity(each) for each in machine.state.storage.sessions]
    for _, wanted, settings in list(_records(machine.state)):
        due = settings["node.startup"] == "automatic" and _identity(wanted) not in present
        if due and _refusal(machine.state, wanted, settings) is None:
            _log_in(machine, wanted)
    return True


def log_out_all(machine: Machine) -> None:
    for session in list(machine.state.storage.sessions):
        _log_out(machine, session)


def _on_node(machine: Machine, wanted: SimSession, tag: str, verb: list[str]) -> Completed:
    state, what = machine.state, f"{wanted.target} {wanted.address}"
    sessions = [each for each in state.storage.sessions if _identity(each) == _identity(wanted)]
    known = [each for each in _records(state) if _identity(each[1]) == _identity(wanted)]
    if verb == ["-o", "new"]:
        machine.mutate(f"new-record {what}", _new_record, machine, wanted, tag)
        return Completed(0)
    if verb == ["--logout"] and sessions:
        machine.mutate(f"logout {what}", _log_out, machine, sessions[0])
        return Completed(0)
    if not known or verb == ["--logout"]:
        return Completed(21, stderr="iscsiadm: No records found\n")
    path, _, settings = known[0]
    if sessions and verb in (["--login"], ["-o", "delete"]):
        return Completed(15, stderr="iscsiadm: 1 session requested, but 1 already present.\n")
    match verb:
        case ["--login"]:
            if refusal := _refusal(state, wanted, settings):
                return refusal
            machine.mutate(f"login {what}", _log_in, machine, wanted)
        case ["-o", "delete"]:
            machine.mutate(f"delete-record {what}", lambda: state.files.pop(path))
        case ["-o", "update", "-n", key, "-v", value]:
            settings[key] = value
            machine.mutate(f"update-record {what} {key}={value}", _store, machine, path, settings)
    return Completed(0)


def _identity(session: SimSession) -> tuple[str, str, int, str]:
    return session.target, session.address, session.port, session.interface


def _records(state: NodeState) -> Iterator[tuple[str, SimSession, dict[str, str]]]:
    for path, file in state.files.items():
        if path.startswith(f"{_NODES}/") and file.content:
            rows = [row.split(" = ", 1) for row in file.content.splitlines() if row[0] != "#"]
            found = dict(rows)
            where = found["node.conn[0].address"], int(found["node.conn[0].port"])
            session = SimSession(0, found["node.name"], *where, found["iface.iscsi_ifacename"])
            yield path, session, found


def _store(machine: Machine, path: str, settings: dict[str, str]) -> None:
    rows = "".join(f"{key} = {value}\n" for key, value in settings.items())
    machine.put_file(path, f"# BEGIN RECORD 2.1.8\n{rows}# END RECORD\n", 0o600)


def _new_record(machine: Machine, wanted: SimSession, tag: str) -> None:
    path = f"{_NODES}/{wanted.target}/{wanted.address},{wanted.port}"
    settings = {
        "node.name": wanted.target,
        "node.tpgt": tag or "-1",
        "node.startup": "manual",
        "iface.iscsi_ifacename": wanted.interface,
        "node.session.auth.authmethod": "None",
        "node.conn[0].address": wanted.address,
        "node.conn[0].port": str(wanted.port),
        "node.conn[0].startup": "manual",
    }
    _store(machine, f"{path},{tag}/{wanted.interface}" if tag else path, settings)


def _refusal(state: NodeState, wanted: SimSession, settings: dict[str, str]) -> Completed | None:
    offered = [settings.get(f"node.session.auth.{key}") for key in ("username", "password")]
    lacks_rdma = wanted.interface == "iser" and not state.storage.rdma
    if wanted.address in state.storage.down or lacks_rdma:
        status, why = 8, "connection timed out"
    elif target_of(state, wanted.target).chap not in ([], offered):
        status, why = 24, "iSCSI login failed due to authorization failure"
    else:
        return None
    return Completed(status, stderr=f"iscsiadm: initiator reported error ({status} - {why})\n")


def _log_in(machine: Machine, wanted: SimSession) -> None:
    wanted.id = machine.state.next_serial()
    machine.state.storage.sessions.append(wanted)
    run_udev(machine)


def _log_out(machine: Machine, session: SimSession) -> None:
    numbers = [each.number for each in devices(machine.state) if each.session is session]
    for mount in machine.state.storage.mounts:
        mount.stale |= mount.device in numbers
    machine.state.interrupt_users(m for m in machine.state.storage.mounts if m.device in numbers)
    machine.state.storage.sessions.remove(session)
    run_udev(machine)
