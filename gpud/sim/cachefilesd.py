"""Debian's cachefilesd, and the kernel's checks of its file."""

from __future__ import annotations

from gpud.sim.machine import Machine
from gpud.sim.state import NodeState

UNIT = "cachefilesd.service"
CONFIG = "/etc/cachefilesd.conf"
SWITCH = "/etc/default/cachefilesd"
AS_SHIPPED = (
    "dir /var/cache/fscache\ntag mycache\n"
    "brun 10%\nbcull 7%\nbstop 3%\nfrun 10%\nfcull 7%\nfstop 3%\n"
)


def start(machine: Machine) -> str:
    """The unit's state afterwards."""
    running = any(process.name == "cachefilesd" for process in machine.state.processes)
    # Only Debian's init script has a switch.
    has_switch = machine.state.package_manager != "dnf"
    if running or (has_switch and "RUN=yes" not in (machine.text(SWITCH) or "").split("\n")):
        return "active"
    folder = folder_if_accepted(machine.text(CONFIG) or "")
    if folder not in machine.state.files:
        return "failed"
    process = machine.spawn("cachefilesd")
    process.unit, process.paths = UNIT, [str(folder)]
    return "failed" if machine.state.storage.slow_pid_file else "active"


def folder_if_accepted(text: str) -> str | None:
    limits = {unit: {"stop": 1, "cull": 5, "run": 7} for unit in "bf"}
    folder = None
    for key, _, value in (row.partition(" ") for row in text.split("\n")):
        if key == "dir":
            folder = value
        elif key[1:] in ("stop", "cull", "run"):
            limit = limits[key[0]]
            limit[key[1:]] = int(value.removesuffix("%"))
            if not limit["stop"] < limit["cull"] < limit["run"] < 100:
                return None
    return folder if text.endswith("\n") else None


def proc_files(state: NodeState) -> dict[str, str]:
    active = any(process.name == "cachefilesd" for process in state.processes)
    return {
        "/proc/fs/fscache/caches": "CACHE    REF   VOLS  OBJS  ACCES S NAME\n"
        + ("00000001     2     1     0     1 A mycache\n" if active else ""),
        "/proc/fs/fscache/stats": "FS-Cache statistics\nIO     : rd=0 wr=0\n",
    }
