"""Keeps a simulated node between commands, in one file of its own folder."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pydantic import TypeAdapter

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.sim import dgx_os
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState

_STATE = TypeAdapter(NodeState)


class Folder:
    def __init__(self, disk: Host, state_dir: str, board: str) -> None:
        self._disk = disk
        self._board = board
        self._path = f"{state_dir}/simulated/{board}"

    @contextmanager
    def open(self, *, writable: bool) -> Iterator[Machine]:
        with self._disk.lock(f"{self._path}/lock", lambda: None) if writable else nullcontext():
            machine = Machine(self._load())
            try:
                yield machine
            finally:
                if writable:
                    self._disk.write(f"{self._path}/node.json", _STATE.dump_json(machine.state))

    def discard(self) -> None:
        self._disk.remove(f"{self._path}/node.json")

    def _load(self) -> NodeState:
        data = self._disk.read(f"{self._path}/node.json")
        try:
            return dgx_os.build(self._board) if data is None else _STATE.validate_json(data)
        except ValueError as error:
            raise HostError(
                f"the simulated node in {self._path} is damaged",
                f"start afresh with `gpud sim reset --simulate {self._board}`",
            ) from error
