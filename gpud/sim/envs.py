"""`EnvTools` on a simulated machine. A job runs at once, unless a test holds it back."""

from __future__ import annotations

import hashlib
import json
import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from gpud.host.base import Completed, Host, Process
from gpud.host.envs.base import Account, Download, EnvTools, JobFiles, T, WheelFile
from gpud.host.errors import HostError
from gpud.sim import env_packages
from gpud.sim.env_packages import CHANNEL, Release
from gpud.sim.machine import Machine
from gpud.sim.state import SimProcess

_PACKAGE_BYTES = 5 << 20


class SimEnvTools(EnvTools):
    def __init__(self, host: Host, machine: Machine, accounts: Mapping[str, int]) -> None:
        self.holds_jobs = False
        self._host = host
        self._machine = machine
        self._accounts = accounts
        self._held: list[Callable[[], None]] = []
        self._journal = ""

    def account(self, name: str | None) -> Account | None:
        name = name or ("root" if self._machine.state.privileged else "alice")
        for known, uid in self._accounts.items():
            if name in (known, str(uid)):
                return Account(known, uid, uid, f"/home/{known}" if uid else "/root")
        return None

    def acting_as(
        self, account: Account, subject: str, deadline: float, work: Callable[[], T]
    ) -> T:
        files = self._machine.state.files
        before = set(files)
        try:
            return self._host.isolated(subject, deadline, work)
        finally:
            for path in sorted(files.keys() - before):
                # On a real node root makes the folders above it, where the account may not.
                above = files.get(posixpath.dirname(path))
                may_make = above and (above.uid == account.uid or above.mode & 0o002)
                if subject.startswith(f"{path}/") and not may_make:
                    continue
                files[path].uid, files[path].gid = account.uid, account.gid

    def start_job(
        self,
        account: Account,
        work: Callable[[Host], None],
        files: JobFiles,
        header: Mapping[str, object],
    ) -> None:
        process = self._machine.spawn("python", account.name)
        first = json.dumps({**header, "pid": process.pid, "born": float(process.pid)})
        try:
            self._host.write_text(files.journal, first)
        except BaseException:
            self._machine.state.processes.remove(process)
            raise
        self._held.append(partial(self._run_job, process, account, work, files))
        if not self.holds_jobs:
            self.finish_jobs()

    def finish_jobs(self) -> None:
        while self._held:
            self._held.pop(0)()

    def _run_job(
        self, process: SimProcess, account: Account, work: Callable[[Host], None], files: JobFiles
    ) -> None:
        if process not in self._machine.state.processes:
            return
        self._journal = files.journal
        try:
            self.acting_as(account, "a job", 0, partial(work, self._host))
        finally:
            self._machine.state.processes.remove(process)

    def report(self, event: Mapping[str, object]) -> None:
        with suppress(HostError):
            self._host.append(self._journal, b"\n" + json.dumps(event).encode())

    def run(self, argv: Sequence[str], variables: Mapping[str, str], deadline: float) -> Completed:
        match argv:
            case [python, "-I", "-m", "pip", *args]:
                return env_packages.pip(self._machine, self._env_of(python), args)
            case ["bash", "-c", _, _, _, python, code, *modules]:
                return env_packages.verify(self._machine, self._env_of(python), code, modules)
        raise HostError(f"cannot run {argv[0]}: No such file or directory", "check that path")

    def _env_of(self, python: str) -> str:
        return self._machine.follow(python.removesuffix("/bin/python"))

    def solve(
        self,
        specs: Sequence[str],
        channels: Sequence[str],
        preferred: Mapping[str, str],
        cuda: str | None,
        cache: str,
    ) -> list[Download]:
        def url(release: Release) -> str:
            return f"{channels[0]}linux-64/{release.name}-{release.version}-0.conda"

        self._reach(channels)
        releases = env_packages.released(self._machine, CHANNEL)
        releases.sort(key=lambda release: preferred.get(release.name) != url(release))
        try:
            chosen = env_packages.choose(specs, releases)
        except LookupError as error:
            raise HostError(
                f"no set of packages fits: no candidates were found for {error}",
                "loosen or correct `packages`; a simulated channel has only python, numpy and six",
            ) from error
        return [Download(url(release), _PACKAGE_BYTES, cached=False) for release in chosen]

    def fetch(self, pinned: Sequence[str], cache: str) -> list[Download]:
        self._reach(pinned)
        return [Download(line.partition("#")[0], _PACKAGE_BYTES, cached=False) for line in pinned]

    def _reach(self, urls: Sequence[str]) -> None:
        for url in urls:
            if any(dead in url for dead in self._machine.state.dead_channels):
                raise HostError(f"cannot read {url}: Connection refused", "check its address")

    def install(self, downloads: Sequence[Download], prefix: str, cache: str) -> None:
        by_file = {f"{each.name}-{each.version}-0.conda": each for each in CHANNEL}
        for url in sorted((each.url for each in downloads), key=lambda url: "/python-" not in url):
            release = by_file.get(url.rpartition("/")[2])
            if release is None:
                raise HostError(f"cannot read {url}: 404 Not Found", "check its address")
            env = self._machine.follow(prefix)
            change = partial(env_packages.put_package, self._machine, env, release, url)
            self._machine.mutate(f"conda-install {env} {release.name}", change)

    def activation(self, prefix: str) -> str:
        return f'export PATH="{prefix}/bin:$PATH"\nexport CONDA_PREFIX={prefix}\n'

    def platform_tags(self) -> tuple[str, ...]:
        return "manylinux_2_35_x86_64", "manylinux2014_x86_64", "linux_x86_64"

    def read_wheel(self, path: str) -> WheelFile:
        text = self._host.read_text(path) or ""
        try:
            release = env_packages.wheel_in(text)
        except (ValueError, TypeError) as error:
            raise HostError(f"{path} is not a whole wheel", "copy it there again") from error
        fingerprint = hashlib.sha256(text.encode()).hexdigest()
        return WheelFile(release.metadata, release.record, fingerprint, _PACKAGE_BYTES)

    def signature(self, path: str) -> str:
        return str(self._host.stat(path))

    def remove_tree(self, path: str) -> None:
        path = self._machine.follow(path)
        self._machine.mutate(
            f"remove {path}", partial(env_packages.remove_tree, self._machine, path)
        )

    def tree_bytes(self, path: str) -> int:
        return len(self._host.listdir(f"{path}/conda-meta")) * _PACKAGE_BYTES

    def flush(self, path: str) -> None:
        self._machine.mutate(f"sync {path}", lambda: None)

    def users(self, folder: str, link: str) -> dict[str, list[Process]]:
        found: dict[str, list[Process]] = defaultdict(list)
        for each in self._machine.state.processes:
            inside = [path for path in each.paths if path.startswith(f"{folder}/")]
            for name in {path[len(folder) + 1 :].partition("/")[0] for path in inside}:
                found[name] += filter(None, [self._host.process(each.pid)])
        return dict(found)
