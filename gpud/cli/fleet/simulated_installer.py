"""`fleet install --simulate`. A simulated node has no shell, and only notes the version."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpud.core.addresses import short_name
from gpud.core.store import SYSTEM_FOLDER
from gpud.daemon.units import AWAITS_FILE, AWAITS_REFRESH
from gpud.fleet.answers import Answer, Answers
from gpud.fleet.package import Package
from gpud.host.base import Host
from gpud.sim.folder import Folder
from gpud.sim.host import SimHost

VERSION_FILE = "/usr/lib/gpud-reconcile/version"
_UNIT = "/etc/systemd/system/gpud-reconcile.service"


class SimulatedInstaller:
    def __init__(self, disk: Host, board: str, state_dir: str) -> None:
        self._disk = disk
        self._board = board
        self._state_dir = state_dir

    def survey(self, names: Sequence[str]) -> Answers:
        return {name: self._survey(name) for name in names}

    def install(self, surveys: Answers, package: Package) -> Answers:
        for name in surveys:
            with self._opened(name, writable=True) as host:
                if host.stat(_UNIT):
                    host.write(f"{SYSTEM_FOLDER}/{AWAITS_REFRESH}", b"")
                host.write_text(VERSION_FILE, package.version)
        return self.survey([*surveys])

    def _survey(self, name: str) -> Answer:
        with self._opened(name, writable=False) as host:
            version = host.read_text(VERSION_FILE) or ""
            marks = (m for m in (AWAITS_FILE, AWAITS_REFRESH) if host.stat(f"{SYSTEM_FOLDER}/{m}"))
            service = next(marks, "installed") if host.stat(_UNIT) else "none"
        return Answer(
            {
                "node": short_name(name),
                "architecture": "amd64",
                "python": "3.12",
                "package": version,
                "service": service,
                "program": version and f"gpud {Package(version).gpud}",
            }
        )

    @contextmanager
    def _opened(self, name: str, *, writable: bool) -> Iterator[Host]:
        folder = Folder(self._disk, f"{self._state_dir}/fleet/{name}", self._board)
        with folder.open(writable=writable) as machine:
            yield SimHost(machine, short_name(name))
