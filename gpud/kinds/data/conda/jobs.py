"""A build or a verification: it runs beside the loop, and tells how it goes in a journal."""

from __future__ import annotations

import json
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

from gpud.host.base import Host
from gpud.host.envs.base import Account, JobFiles
from gpud.host.errors import HostError

_LONGEST_ERROR = 600


@dataclass(frozen=True)
class Job:
    key: str
    """Names all that decides its outcome."""
    started: float
    tries: int
    pid: int
    born: float | None
    boot: str
    env: str = ""
    """The folder that a verification is about."""
    stage: str = "starting"
    ended: float | None = None
    error: str | None = None
    fix: str = ""
    running: bool = False

    @property
    def passed(self) -> bool:
        return self.ended is not None and self.error is None

    @property
    def interrupted(self) -> bool:
        return self.ended is None and not self.running


@dataclass(frozen=True)
class Launch:
    account: Account
    files: JobFiles
    key: str
    tries: int

    def start(self, host: Host, work: Callable[[Host], None], env: str = "") -> None:
        header = {"key": self.key, "tries": self.tries, "env": env, "started": host.now()}
        host.envs.start_job(
            self.account, _Reported(work), self.files, {**header, "boot": host.boot_id()}
        )


@dataclass(frozen=True)
class _Reported:
    work: Callable[[Host], None]

    def __call__(self, host: Host) -> None:
        outcome = {}
        try:
            self.work(host)
        except HostError as error:
            outcome = _explained(error)
        except Exception as error:
            outcome = _explained(HostError(repr(error), "report this, with the log"))
            with suppress(OSError):
                traceback.print_exc()
        host.envs.report({**outcome, "ended": host.now()})


def _explained(error: HostError) -> dict[str, str]:
    """Whichever tool met a full disk, and however it words that, the cure is the same."""
    fix = error.fix
    if "No space left on device" in error.reason or "quota exceeded" in error.reason:
        fix = (
            "free some space; once no job uses old generations, "
            "`gpud apply --allow prune` removes them"
        )
    elif fix.startswith("run gpud as root"):
        fix = "give the env's owner access to it"
    cut = "..." if len(error.reason) > _LONGEST_ERROR else ""
    return {"error": error.reason[:_LONGEST_ERROR] + cut, "fix": fix}


def read_job(host: Host, files: JobFiles) -> Job | None:
    job = _parse(host, files)
    if job is None or job.ended is not None:
        return job
    process = host.process(job.pid) if job.boot == host.boot_id() else None
    if process and process.started == job.born:
        return replace(job, running=True)
    # It may have ended between the two looks.
    return _parse(host, files)


def _parse(host: Host, files: JobFiles) -> Job | None:
    said: dict[str, Any] = {}
    for line in (host.read(files.journal) or b"").splitlines():
        with suppress(ValueError, TypeError):
            said.update(json.loads(line))
    with suppress(TypeError):
        return Job(**{field.name: said[field.name] for field in fields(Job) if field.name in said})
    return None
