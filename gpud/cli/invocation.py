"""The options that every command takes, and the node that they point at."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from gpud.cli.exits import UsageError
from gpud.core.addresses import short_name
from gpud.core.store import SYSTEM_FOLDER, SYSTEM_LOCK, Store
from gpud.host.errors import HostError
from gpud.host.local import LocalHost
from gpud.host.nvml.session import DEFAULT_DEADLINE

if TYPE_CHECKING:
    from gpud.config.cluster import Cluster
    from gpud.core.context import Context

DEFAULT_CONFIG = "/etc/gpud/cluster.toml"


class Invocation:
    def __init__(self, args: argparse.Namespace) -> None:
        given = vars(args)
        for option in ("config", "state_dir", "node"):
            if not given.get(option, "unset").strip():
                raise UsageError(
                    f"--{option.replace('_', '-')} is empty; give a value, or leave it out"
                )
        self.args = args
        self.json: bool = given.get("json", False)
        self.board: str | None = given.get("simulate")
        self.config: str = given.get("config") or os.environ.get("GPUD_CONFIG") or DEFAULT_CONFIG
        self.named_node: str | None = given.get("node")
        self.piped_revision: str | None = given.get("stdin")
        chosen = given.get("state_dir") or os.environ.get("GPUD_STATE_DIR")
        self.uses_own_folder = not (chosen or self.board or os.geteuid() == 0)
        self.state_dir = os.path.abspath(chosen) if chosen else _default_state_dir()

    @cached_property
    def local(self) -> LocalHost:
        text = os.environ.get("GPUD_NVML_DEADLINE") or str(DEFAULT_DEADLINE)
        if not text.replace(".", "", 1).isdecimal() or not float(text):
            raise UsageError(f'GPUD_NVML_DEADLINE is "{text}"; set it to a number of seconds')
        return LocalHost(float(text))

    @property
    def node(self) -> str:
        return short_name(self.named_node or self.local.hostname())

    def cluster(self) -> Cluster:
        from gpud.config import cluster

        if self.piped_revision:
            from gpud.cli.commands.fleet_handover import receive

            return receive(self.local, self.piped_revision, self.config)
        return cluster.load(self.local, self.config)

    def context(self, store: Store) -> Context:
        """For a command that only reads, and needs no file."""
        from gpud.core.context import Context, Desired
        from gpud.core.ledger import Ledger

        has_file = self.local.stat(self.config) is not None or "config" in self.args
        desired = self.cluster().desired(self.node) if has_file else Desired(self.node)
        ledger = Ledger()
        # Only root can read it.
        with suppress(HostError):
            ledger = store.load_ledger()
        return Context(desired, ledger, frozenset(), "apply", "")

    @contextmanager
    def store(self, *, writable: bool = False) -> Iterator[Store]:
        """The real node's state, or the simulated node's. Its `host` is the node."""
        if self.board is None:
            # One lock for the node, whichever state folder root names.
            lock = os.environ.get("GPUD_LOCK") or (SYSTEM_LOCK if os.geteuid() == 0 else None)
            yield Store(self.local, self.state_dir, lock)
            return
        from gpud.sim.folder import Folder
        from gpud.sim.host import SimHost

        with Folder(self.local, self.state_dir, self.board).open(writable=writable) as machine:
            yield Store(SimHost(machine, self.node))

    @contextmanager
    def reports(self) -> Iterator[Store]:
        """For reading only. A user with no state of their own is shown the service's."""
        with self.store() as store:
            borrowed = self.uses_own_folder and not store.host.stat(store.kept_config)
            yield Store(self.local) if borrowed else store

    def duration(self, option: str, text: str) -> float:
        from gpud.core.spec import seconds

        try:
            return seconds(text)
        except ValueError as error:
            raise UsageError(f"{option}: {error}") from error

    @property
    def heading(self) -> str:
        return f"{self.node} (simulated {self.board})" if self.board else self.node

    @property
    def json_heading(self) -> dict[str, object]:
        return {"node": self.node, "simulated": self.board}


def _default_state_dir() -> str:
    if os.geteuid() == 0:
        return SYSTEM_FOLDER
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return f"{base}/gpud-reconcile"
