"""The child that changes files, any of which may be on a filesystem that hangs.

A fork costs more the larger the plan is, so one child serves a whole run of changes.
"""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gpud.host.base import Host
from gpud.host.children import Children, answer, died, fork

if TYPE_CHECKING:
    from socket import socket


class _Child(NamedTuple):
    pid: int
    answers: int
    requests: socket
    """Unlike a pipe, it can give a write a deadline."""

    def hang_up(self) -> None:
        self.requests.close()
        os.close(self.answers)


class FileHelper:
    def __init__(self, children: Children, host: Host) -> None:
        self._children = children
        self._host = host
        self._child: _Child | None = None

    def call(self, path: str, deadline: float, change: Callable[[Host], None]) -> None:
        self._children.refuse_if_stuck(path)
        if self._child and os.waitpid(self._child.pid, os.WNOHANG)[0]:
            # It died while idle, which says nothing about this file.
            self._child.hang_up()
            self._child = None
        # It is kept only once it has answered, so that no one waits for one that is stuck.
        child, self._child = self._child or self._start(), None
        try:
            child.requests.settimeout(deadline)
            child.requests.sendall(pickle.dumps(change))
            error: Exception | None = self._children.receive(child.answers, deadline)
            self._child = child
        except TimeoutError:
            raise self._children.give_up(path, child.pid, deadline) from None
        except (EOFError, ConnectionError):
            os.waitpid(child.pid, 0)
            raise died(path) from None
        finally:
            if self._child is None:
                child.hang_up()
        if error:
            raise error

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            # It is idle, so nothing is cut short.
            os.kill(child.pid, signal.SIGKILL)
            child.hang_up()
            os.waitpid(child.pid, 0)

    def _start(self) -> _Child:
        from socket import socketpair

        requests, other_end = socketpair()

        def serve(answers: int) -> None:
            # Then this child meets the end of its input when gpud ends, even by a kill.
            requests.close()
            with other_end.makefile("rb") as stream, suppress(EOFError):
                while True:
                    answer(partial(pickle.load(stream), self._host), answers)

        with other_end:
            return _Child(*fork(serve), requests)
