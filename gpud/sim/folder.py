"""Keeps a simulated node between commands, in one file of its own folder."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from urllib.parse import quote, unquote

from pydantic import TypeAdapter

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.sim import dgx_os
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState

_STATE = TypeAdapter(NodeState)


def _dumped(state: NodeState) -> bytes:
    """pydantic's own JSON has no way to keep a file that is not UTF-8."""
    return json.dumps(_STATE.dump_python(state, mode="json")).encode()


class Folder:
    def __init__(self, disk: Host, state_dir: str, board: str) -> None:
        self._disk = disk
        self._board = board
        self._path = f"{state_dir}/simulated/{board}"

    @contextmanager
    def open(self, *, writable: bool) -> Iterator[Machine]:
        with self._disk.lock(f"{self._path}/lock", lambda: None) if writable else nullcontext():
            machine = Machine(self._load())
            self._show_lasting_locks(machine.state)
            try:
                yield machine
            finally:
                if writable:
                    self._disk.write(f"{self._path}/node.json", _dumped(machine.state))

    def lasting_lock(self, path: str) -> str:
        """The file to lock on this machine, to hold `path` on the node from command to command."""
        return f"{self._path}/locks/{quote(path, safe='')}"

    def _show_lasting_locks(self, state: NodeState) -> None:
        for path in map(unquote, self._disk.listdir(f"{self._path}/locks")):
            state.locks.pop(path, None)
            if pid := self._disk.lock_holder(self.lasting_lock(path)):
                state.locks[path] = pid

    def discard(self) -> None:
        self._disk.remove(f"{self._path}/node.json")

    def _load(self) -> NodeState:
        data = self._disk.read(f"{self._path}/node.json")
        try:
            if data is None:
                return dgx_os.build(self._board)
            return _STATE.validate_python(json.loads(data))
        except ValueError as error:
            raise HostError(
                f"the simulated node in {self._path} is damaged",
                f"start afresh with `gpud sim reset --simulate {self._board}`",
            ) from error
