"""A small /proc/sys, and systemd-sysctl.

As in Linux, a leading 0 means octal, a row of numbers is set up to the one that is refused, some
keys round or cannot be set back, and some change others.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpud.host.errors import HostError
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState, SimFile

ROOT = "/proc/sys/"
_FOLDERS = "/etc/sysctl.d", "/run/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d"
_INTERFACES = "all", "default", "lo", "enP5p1s0", "bond0.100"
_PORTS = "net/ipv4/ip_local_reserved_ports"
_INVALID = "Invalid argument"


@dataclass(frozen=True)
class _Key:
    default: str
    least: int = 0
    most: int = 2**31 - 1
    mode: int = 0o644
    text: int = 0
    """Makes it text, which is cut to this length."""
    module: str = ""
    rounds: Callable[[int], int] = int
    locks_at: str = ""
    zeroes: str = ""


_KEYS = {
    "fs/file-max": _Key(str(2**63 - 1), most=2**63 - 1),
    "fs/file-nr": _Key("1024\t0\t9223372036854775807", mode=0o444),
    "fs/inotify/max_user_instances": _Key("128"),
    "fs/inotify/max_user_watches": _Key("1048576"),
    "fs/pipe-max-size": _Key("1048576", rounds=lambda n: max(4096, 1 << (n - 1).bit_length())),
    "kernel/core_pattern": _Key("core", text=127),
    "kernel/kexec_load_disabled": _Key("0", 1, 1),
    "kernel/numa_balancing": _Key("1", most=3),
    "kernel/panic": _Key("0", -(2**31)),
    "kernel/perf_event_paranoid": _Key("4", -(2**31)),
    "kernel/pid_max": _Key("4194304", 301, 4194304),
    "kernel/printk": _Key("4\t4\t1\t7"),
    "kernel/yama/ptrace_scope": _Key("1", most=3, locks_at="3"),
    "net/bridge/bridge-nf-call-iptables": _Key("1", module="br_netfilter"),
    "net/core/bpf_jit_harden": _Key("0", most=2, mode=0o600),
    "net/core/netdev_max_backlog": _Key("1000"),
    "net/core/rmem_max": _Key("212992", 2304),
    "net/core/somaxconn": _Key("4096"),
    "net/core/wmem_max": _Key("212992", 4608),
    "net/ipv4/ip_forward": _Key("0", most=1),
    "net/ipv4/ip_local_port_range": _Key("32768\t60999", 1, 65535),
    _PORTS: _Key(""),
    "net/ipv4/neigh/default/gc_thresh1": _Key("128"),
    "net/ipv4/neigh/default/gc_thresh2": _Key("512"),
    "net/ipv4/neigh/default/gc_thresh3": _Key("1024"),
    "net/ipv4/tcp_rmem": _Key("4096\t131072\t6291456", 1),
    "net/ipv4/tcp_wmem": _Key("4096\t16384\t4194304", 1),
    "sunrpc/tcp_max_slot_table_entries": _Key("65536", 2, 65536, module="sunrpc"),
    "vm/dirty_bytes": _Key("0", 8192, 2**63 - 1, zeroes="vm/dirty_ratio"),
    "vm/dirty_ratio": _Key("20", most=100, zeroes="vm/dirty_bytes"),
    "vm/drop_caches": _Key("0", 1, 4, mode=0o200),
    "vm/max_map_count": _Key("65530"),
    "vm/min_free_kbytes": _Key("90112"),
    "vm/nr_hugepages": _Key("0", rounds=lambda n: min(n, 900_000)),
    "vm/overcommit_memory": _Key("0", most=2),
    "vm/swappiness": _Key("60", most=200),
    "vm/zone_reclaim_mode": _Key("0"),
    **{
        f"net/ipv4/conf/{interface}/{name}": _Key("0")
        for interface in _INTERFACES
        for name in ("arp_announce", "arp_ignore", "forwarding", "rp_filter")
    },
}


def values(state: NodeState) -> dict[str, str]:
    """By path below /proc/sys."""
    return {
        name: state.sysctl.get(name, key.default)
        for name, key in _KEYS.items()
        if not key.module or key.module in state.modules
    }


def file(state: NodeState, path: str) -> SimFile | None:
    name = path.removeprefix(ROOT)
    if (key := _KEYS.get(name)) and (not key.module or key.module in state.modules):
        return SimFile(f"{state.sysctl.get(name, key.default)}\n", key.mode)
    folder = f"{name}/"
    # The boot's id is read at every plan, and is no setting.
    if "/random/" in folder:
        return None
    return SimFile(None, 0o555) if any(each.startswith(folder) for each in values(state)) else None


def require_readable(state: NodeState, path: str) -> None:
    key = _KEYS.get(path.removeprefix(ROOT))
    if key and not key.mode & (0o400 if state.privileged else 0o004):
        raise HostError(f"cannot read {path}: Permission denied", "run gpud as root")


def write(machine: Machine, path: str, text: str) -> None:
    name = path.removeprefix(ROOT)
    changes, error = _outcome(machine.state, name, text)
    if changes:
        machine.mutate(f"sysctl {name}", machine.state.sysctl.update, changes)
    if error:
        raise HostError(f"cannot write {path}: {error}")


def _outcome(state: NodeState, name: str, text: str) -> tuple[dict[str, str], str]:
    """What a write changes, and its error. There can be both."""
    old = values(state).get(name)
    if old is None:
        return {}, "No such file or directory"
    key = _KEYS[name]
    if not key.mode & 0o200:
        return {}, "Permission denied"
    if key.text:
        return {name: text[: key.text]}, ""
    if name == _PORTS:
        return _ports(text)
    row, error = old.split(), "" if text.split() else _INVALID
    for position, word in enumerate(text.split()[: len(row)]):
        number = _number(word)
        if number is None or not key.least <= number <= key.most:
            error = _INVALID
            break
        row[position] = str(key.rounds(number))
    new = "\t".join(row)
    if new == old:
        return {} if error else {name: new}, error
    if old == key.locks_at:
        return {}, _INVALID
    changes = {name: new, **({key.zeroes: "0"} if key.zeroes else {})}
    if name in ("net/ipv4/ip_forward", "net/ipv4/conf/all/forwarding"):
        changes |= {each: new for each in _KEYS if each.endswith(("/forwarding", "/ip_forward"))}
    return changes, error


def _number(word: str) -> int | None:
    for form, base in ((r"-?0[xX]\w+", 16), (r"-?0\d*", 8), (r"-?\d+", 10)):
        if re.fullmatch(form, word, re.ASCII):
            with suppress(ValueError):
                return int(word, base)
            break
    return None


def _ports(text: str) -> tuple[dict[str, str], str]:
    ports: set[int] = set()
    for part in text.split(",") if text else ():
        ends = [_number(word) for word in part.split("-")]
        first, last = ends[0], ends[-1]
        if len(ends) > 2 or first is None or last is None or not first <= last < 65536:
            return {}, _INVALID
        ports.update(range(first, last + 1))
    firsts = sorted(port for port in ports if port - 1 not in ports)
    lasts = sorted(port for port in ports if port + 1 not in ports)
    runs = [f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True)]
    return {_PORTS: ",".join(runs)}, ""


def boot(machine: Machine) -> None:
    """After the modules of modules-load.d, and before all else."""
    machine.state.sysctl = {}
    apply_files(machine)


def apply_files(machine: Machine) -> None:
    state, assigned = machine.state, _assignments(machine)
    for name, value in assigned.items():
        targets = [name]
        if re.search(r"[*?\[]", name):
            others = (each for each in values(state) if each not in assigned)
            targets = [each for each in others if PurePosixPath("/", each).match(f"/{name}")]
        for target in targets if value is not None else ():
            state.sysctl.update(_outcome(state, target, value or "")[0])


def _assignments(machine: Machine) -> dict[str, str | None]:
    chosen: dict[str, str] = {}
    for folder in _FOLDERS:
        for path in machine.state.files:
            above, _, name = path.rpartition("/")
            if above == folder and name.endswith(".conf") and not name.startswith("."):
                chosen.setdefault(name, machine.text(machine.follow(path)) or "")
    assigned: dict[str, str | None] = {}
    for line in (line.strip() for name in sorted(chosen) for line in chosen[name].splitlines()):
        if match := re.fullmatch(r"(?![#;])-?\s*([^=]*?)\s*=\s*(.*)|-\s*(.*)", line):
            name, value = match[1] or match[3] or "", match[2]
            if "." in name.partition("/")[0]:
                name = "/".join(part.replace("/", ".") for part in name.split("."))
            name = name.strip("/")
            if assigned.get(name, value) != value:
                del assigned[name]
            assigned[name] = value
    return assigned
