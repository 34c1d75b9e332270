"""The child that changes files, any of which may be on a filesystem that hangs.

A fork costs more the larger the plan is, so one child serves a whole run of changes.
"""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpud.host.base import Host
from gpud.host.children import Children, answer, died, fork
from gpud.host.messages import send


class _Child(NamedTuple):
    pid: int
    answers: int
    requests: int


class FileHelper:
    def __init__(self, children: Children, host: Host) -> None:
        self._children = children
        self._host = host
        self._child: _Child | None = None

    def call(self, path: str, deadline: float, change: Callable[[Host], None]) -> None:
        self._children.refuse_if_stuck(path)
        # It is kept only once it has answered, so that no one waits for one that is stuck.
        child, self._child = self._child or self._start(), None
        try:
            send(child.requests, change)
            error: Exception | None = self._children.receive(child.answers, deadline)
            self._child = child
        except TimeoutError:
            raise self._children.give_up(path, child.pid, deadline) from None
        except (EOFError, BrokenPipeError):
            os.waitpid(child.pid, 0)
            raise died(path) from None
        finally:
            if self._child is None:
                os.close(child.requests)
                os.close(child.answers)
        if error:
            raise error

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            # It is idle, so nothing is cut short.
            os.kill(child.pid, signal.SIGKILL)
            os.close(child.requests)
            os.close(child.answers)
            os.waitpid(child.pid, 0)

    def _start(self) -> _Child:
        reader, requests = os.pipe()

        def serve(answers: int) -> None:
            # Then the pipe, and with it this child, ends with gpud, even a killed one.
            os.close(requests)
            with open(reader, "rb") as pipe:
                while size := int.from_bytes(pipe.read(8), "big"):
                    answer(partial(pickle.loads(pipe.read(size)), self._host), answers)

        child = _Child(*fork(serve), requests)
        os.close(reader)
        return child
