"""The state folder: the ledger, the history and the last file taken up."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from gpud.core.ledger import Ledger
from gpud.core.ledger_files import LedgerFiles
from gpud.host.base import Host
from gpud.host.errors import HostError

SYSTEM_FOLDER = "/var/lib/gpud-reconcile"
RUNTIME_FOLDER = "/run/gpud-reconcile"
SYSTEM_LOCK = f"{RUNTIME_FOLDER}/lock"
_HISTORY_BYTES = 4 << 20


class Store:
    def __init__(self, host: Host, folder: str = SYSTEM_FOLDER, lock: str | None = None) -> None:
        self.host = host
        self.folder = folder
        self.runtime_folder = RUNTIME_FOLDER if folder == SYSTEM_FOLDER else f"{folder}/run"
        self.kept_config = f"{folder}/cluster.toml"
        self._lock = lock or f"{self.runtime_folder}/lock"
        self._wait_lock = f"{self.runtime_folder}/waiting"
        self._history = f"{folder}/history.jsonl"

    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        return self.host.lock(self._lock, on_wait)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Tells the daemon that an apply by hand stays for something, with its own consents."""

        def another_waits() -> None:
            raise HostError("another apply has told it")

        with ExitStack() as held:
            with suppress(HostError):
                held.enter_context(self.host.lock(self._wait_lock, another_waits))
            yield

    def an_apply_waits(self) -> bool:
        return self.host.lock_holder(self._wait_lock) is not None

    def open_ledger(self) -> LedgerFiles:
        return LedgerFiles(self.host, self.folder)

    def load_ledger(self) -> Ledger:
        return self.open_ledger().ledger

    def keep_config(self, data: bytes) -> None:
        if self.host.read(self.kept_config) != data:
            self.host.write(self.kept_config, data, mode=0o600)

    def add_history(self, event: dict[str, Any]) -> None:
        # The leading newline ends a line that a crash cut short.
        self.host.append(self._history, b"\n" + json.dumps(event).encode())

    def trim_history(self) -> None:
        data = self.host.read(self._history) or b""
        if len(data) > _HISTORY_BYTES:
            with suppress(HostError):
                self.host.write(self._history, data[-_HISTORY_BYTES // 2 :].partition(b"\n")[2])

    def history(self) -> list[dict[str, Any]]:
        events = []
        for line in (self.host.read(self._history) or b"").splitlines():
            with suppress(ValueError):
                events.append(json.loads(line))
        return events
