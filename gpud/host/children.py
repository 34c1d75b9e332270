"""Child processes with deadlines. One that outlives its deadline is abandoned, never awaited."""

from __future__ import annotations

import os
import pickle
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any, TypeVar

from gpud.host.base import Completed
from gpud.host.errors import DeadlineError, HostError, MissingToolError
from gpud.host.messages import send

T = TypeVar("T")

_TICK = 1.0
_HANDOVER = 0.2
_ADMIN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_QUIET = {
    # On Ubuntu 24.04 apt would otherwise restart every service that has stale libraries.
    "NEEDRESTART_SUSPEND": "1",
    "LC_ALL": "C",
    "DEBIAN_FRONTEND": "noninteractive",
    "SYSTEMD_COLORS": "0",
}
_NOT_INHERITED = (
    # With these from an administrator's shell, Slurm's commands hide jobs or ask another cluster.
    *("SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT"),
    # With this, Podman leaves the monitor of a container that it starts in the daemon's own unit.
    "INVOCATION_ID",
)


def find_program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH') or _ADMIN_PATH}:{_ADMIN_PATH}")


class Children:
    def __init__(self, heartbeat: Callable[[], None]) -> None:
        self._heartbeat = heartbeat
        self._stuck: dict[str, tuple[int, Callable[[], bool]]] = {}

    def run(
        self, argv: Sequence[str], deadline: float, killable: bool, variables: Mapping[str, str]
    ) -> Completed:
        subject = " ".join(argv)
        self.refuse_if_stuck(subject)
        program = find_program(argv[0])
        if program is None:
            raise MissingToolError(f"{argv[0]} is not installed", f"install {argv[0]}")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        with ExitStack() as stack:
            # What must not be killed must not die of a broken pipe either, if gpud dies first.
            files = [] if killable else [stack.enter_context(_unnamed_file()) for _ in range(2)]
            try:
                # A session of its own keeps Ctrl-C from interrupting a change halfway.
                child = subprocess.Popen(
                    [program, *argv[1:]],
                    stdin=subprocess.DEVNULL,
                    stdout=files[0] if files else subprocess.PIPE,
                    stderr=files[1] if files else subprocess.PIPE,
                    env={**inherited, **_QUIET, **variables},
                    start_new_session=True,
                    errors="replace",
                )
            except OSError as error:
                reason = f"cannot run {program}: {error.strerror}"
                raise HostError(reason, "reinstall it") from error
            end = time.monotonic() + deadline
            while (left := end - time.monotonic()) > 0:
                with suppress(subprocess.TimeoutExpired):
                    printed = child.communicate(timeout=min(left, _TICK))
                    return Completed(child.returncode, *([*map(_content, files)] or printed))
                self._heartbeat()
        self.abandon(subject, child, killable)
        raise DeadlineError(
            f"`{subject}` did not finish within {deadline:g} s", "run it by hand to see why"
        )

    def isolated_each(
        self, works: Mapping[str, Callable[[], T]], deadline: float
    ) -> dict[str, T | HostError]:
        outcomes: dict[str, Any] = {}
        started = {}
        for subject, work in works.items():
            try:
                self.refuse_if_stuck(subject)
                started[subject] = fork(partial(answer, work))
            except HostError as error:
                outcomes[subject] = error
        end = time.monotonic() + deadline
        for subject, (pid, reader) in started.items():
            # One that has finished still gets time to hand its answer over.
            left = max(end - time.monotonic(), min(deadline, _HANDOVER))
            outcomes[subject] = self._collect(subject, pid, reader, left, deadline)
        for outcome in outcomes.values():
            if isinstance(outcome, Exception) and not isinstance(outcome, HostError):
                raise outcome
        return outcomes

    def _collect(self, subject: str, pid: int, reader: int, left: float, deadline: float) -> Any:
        try:
            outcome = self.receive(reader, left)
        except TimeoutError:
            return self.give_up(subject, pid, deadline)
        except EOFError:
            outcome = died(subject)
        finally:
            os.close(reader)
        os.waitpid(pid, 0)
        return outcome

    def give_up(self, subject: str, pid: int, deadline: float) -> DeadlineError:
        os.kill(pid, signal.SIGKILL)
        self._stuck[subject] = pid, lambda: os.waitpid(pid, os.WNOHANG)[0] != 0
        return DeadlineError(
            f"{subject} did not answer within {deadline:g} s",
            "check the server or disk that it is on",
        )

    def receive(self, descriptor: int, deadline: float) -> Any:
        """Reads what `send` wrote. Raises TimeoutError or EOFError."""
        end = time.monotonic() + deadline
        data = bytearray()
        while len(data) < 8 or len(data) < 8 + int.from_bytes(data[:8], "big"):
            left = end - time.monotonic()
            if left <= 0:
                raise TimeoutError
            if not select.select([descriptor], [], [], min(left, _TICK))[0]:
                self._heartbeat()
            elif chunk := os.read(descriptor, 1 << 16):
                data += chunk
            else:
                raise EOFError
        return pickle.loads(data[8:])

    def abandon(self, subject: str, child: subprocess.Popen[Any], killable: bool) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL) if killable else (signal.SIGTERM,):
            with suppress(ProcessLookupError):
                os.killpg(child.pid, number)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_TICK)
                return
        self._stuck[subject] = child.pid, lambda: child.poll() is not None

    def refuse_if_stuck(self, subject: str) -> None:
        """A second child would only pile up behind the first."""
        self._stuck = {name: entry for name, entry in self._stuck.items() if not entry[1]()}
        if subject in self._stuck:
            raise DeadlineError(
                f"{subject} is still stuck in an earlier call (pid {self._stuck[subject][0]})",
                "look for the cause in dmesg; gpud tries again once that process has ended",
            )


def _unnamed_file() -> IO[str]:
    """In memory where this Python can do that, since the disk may be full."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("output"), "a+", errors="replace")
    import tempfile

    return tempfile.TemporaryFile("a+", errors="replace")


def _content(file: IO[str]) -> str:
    file.seek(0)
    return file.read()


def died(subject: str) -> HostError:
    return HostError(f"the helper for {subject} died", "look for the cause in dmesg")


def fork(life: Callable[[int], None]) -> tuple[int, int]:
    """The child is given one end of a pipe for its answers. Returns its pid and the other end."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            # If this child gets stuck, it must not keep a pipe to gpud's caller open.
            nowhere = os.open(os.devnull, os.O_RDWR)
            os.dup2(nowhere, 1)
            os.dup2(nowhere, 2)
            life(writer)
        finally:
            os._exit(0)
    os.close(writer)
    return pid, reader


def answer(work: Callable[[], object], writer: int) -> None:
    try:
        outcome = work()
    except Exception as error:
        outcome = error
    send(writer, outcome)
