"""Other people's processes: who they are, what they hold, and how to end one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import psutil

from gpud.host.base import Process
from gpud.host.errors import HostError

_JOB_CGROUP = re.compile(r"slurm.*/job_\d+|slurmstepd\.scope/(?!system\b)")
_SERVICE_CGROUP = re.compile(r"/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+\.service)")
_STEP_DAEMONS = "slurmstepd", "slurmstepd-wlm"
_POLL = 0.05
_FIRST_PERSON = 1000
# systemd's dynamic users, and nobody.
_NO_PERSON = range(61184, 65535)


def describe(pid: int) -> Process | None:
    try:
        found = psutil.Process(pid)
        if found.status() == psutil.STATUS_ZOMBIE:
            return None
        cgroups = _cgroups(pid)
        service = _SERVICE_CGROUP.search(cgroups)
        return Process(
            pid,
            found.name(),
            found.username(),
            _started(found),
            _in_slurm_job(found, cgroups),
            service[1] if service else "",
        )
    except psutil.Error:
        return None


def named(names: Collection[str]) -> list[Process]:
    pids = [found.pid for found in psutil.process_iter(["name"]) if found.info["name"] in names]
    return [process for pid in pids if (process := describe(pid))]


def of_people() -> list[Process]:
    every = psutil.process_iter(["uids"])
    uids = {found.pid: found.info["uids"].real for found in every if found.info["uids"]}
    pids = [pid for pid, uid in uids.items() if uid >= _FIRST_PERSON and uid not in _NO_PERSON]
    return [process for pid in pids if (process := describe(pid))]


def holders(path: str) -> list[Process]:
    # psutil lists regular files only, and device nodes are what matters here.
    pids = [pid for pid in psutil.pids() if _has_open(pid, path)]
    return [process for pid in pids if (process := describe(pid))]


def end(process: Process, grace: float, sleep: Callable[[float], None]) -> None:
    def alive() -> bool:
        current = describe(process.pid)
        return current is not None and current.started == process.started

    try:
        handle = psutil.Process(process.pid)
        for send_signal in (handle.terminate, handle.kill):
            if alive():
                send_signal()
            for _ in range(round(grace / _POLL)):
                if not alive():
                    return
                sleep(_POLL)
    except psutil.NoSuchProcess:
        return
    except psutil.AccessDenied as error:
        raise HostError(f"no permission to end {process}", "run gpud as root") from error
    raise HostError(f"{process} survived SIGKILL", "it is stuck in the kernel: see dmesg")


def _started(process: psutil.Process) -> float:
    # Seconds since boot, because the wall clock can be set between a plan and its apply.
    return round(process.create_time() - psutil.boot_time(), 2)


def _cgroups(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cgroup").read_text(errors="replace")
    return ""


def _in_slurm_job(process: psutil.Process, cgroups: str) -> bool:
    if process.name() in _STEP_DAEMONS:
        # One of them, `slurmstepd infinity`, runs always and belongs to no job.
        return "[" in " ".join(process.cmdline())
    if _JOB_CGROUP.search(cgroups):
        return True
    return any(parent.name() in _STEP_DAEMONS for parent in process.parents())


def _has_open(pid: int, path: str) -> bool:
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") == path:
                    return True
    return False
