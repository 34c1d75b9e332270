"""The real tools."""

from __future__ import annotations

import json
import os
import pwd
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpud.host import files
from gpud.host.base import Completed, Host, Process
from gpud.host.envs import jobs, trees
from gpud.host.envs.base import Account, Download, EnvTools, JobFiles, T, WheelFile

if TYPE_CHECKING:
    from gpud.host.envs.conda import Conda


class LocalEnvTools(EnvTools):
    def __init__(self, host: Host) -> None:
        self._host = host
        self._started: list[subprocess.Popen[Any]] = []
        self._journal: int
        self._conda: Conda

    def enter_job(self, journal: int) -> None:
        from gpud.host.envs.conda import Conda

        self._journal = journal
        self._conda = Conda(self._host, lambda stage: self.report({"stage": stage}))

    def account(self, name: str | None) -> Account | None:
        me = os.geteuid()
        key = str(me) if name is None else name
        try:
            found = pwd.getpwuid(int(key)) if key.isdecimal() else pwd.getpwnam(key)
        except KeyError:
            # In a container the running user often has no name.
            return Account(key, me, os.getegid(), _own_home()) if key == str(me) else None
        home = _own_home() if found.pw_uid == me else found.pw_dir
        return Account(found.pw_name, found.pw_uid, found.pw_gid, home)

    def acting_as(
        self, account: Account, subject: str, deadline: float, work: Callable[[], T]
    ) -> T:
        def without_rights() -> T:
            jobs.become(account)
            return work()

        return self._host.isolated(subject, deadline, without_rights)

    def start_job(
        self,
        account: Account,
        work: Callable[[Host], None],
        files: JobFiles,
        header: Mapping[str, object],
    ) -> None:
        self._host.close_nvml()
        self._started = [child for child in self._started if child.poll() is None]
        self._started.append(jobs.start(self._host, account, work, files, header))

    def report(self, event: Mapping[str, object]) -> None:
        # The leading newline ends a line that a full disk cut short.
        with suppress(OSError):
            os.write(self._journal, b"\n" + json.dumps(event).encode())
        for key in ("stage", "error"):
            if key in event:
                jobs.log(f"{key}: {event[key]}")

    def run(self, argv: Sequence[str], variables: Mapping[str, str], deadline: float) -> Completed:
        return jobs.run(argv, variables, deadline)

    def solve(
        self,
        specs: Sequence[str],
        channels: Sequence[str],
        preferred: Mapping[str, str],
        cuda: str | None,
        cache: str,
    ) -> list[Download]:
        return self._conda.solve(specs, channels, preferred, cuda, cache)

    def fetch(self, pinned: Sequence[str], cache: str) -> list[Download]:
        return self._conda.fetch(pinned, cache)

    def install(self, downloads: Sequence[Download], prefix: str, cache: str) -> None:
        self._conda.install(downloads, prefix, cache)

    def activation(self, prefix: str) -> str:
        return self._conda.activation(prefix)

    def platform_tags(self) -> tuple[str, ...]:
        from packaging.tags import platform_tags

        return tuple(platform_tags())

    def read_wheel(self, path: str) -> WheelFile:
        return trees.read_wheel(path)

    def signature(self, path: str) -> str:
        with files.explained("inspect", path):
            found = os.stat(path)
        return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"

    def remove_tree(self, path: str) -> None:
        trees.remove(path)

    def tree_bytes(self, path: str) -> int:
        return trees.size(path)

    def flush(self, path: str) -> None:
        jobs.flush(path)

    def users(self, folder: str, link: str) -> dict[str, list[Process]]:
        return {
            name: [process for pid in pids if (process := self._host.process(pid))]
            for name, pids in trees.users(folder, link).items()
        }


def _own_home() -> str:
    return os.path.expanduser("~")
