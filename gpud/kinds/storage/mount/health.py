"""Whether mounts answer. Each is asked in a child of its own, which a dead server cannot keep."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from gpud.host.base import Host
from gpud.host.errors import BrokenMountError, DeadlineError, HostError

DEADLINE = 10.0


def subject(path: str) -> str:
    """One name for every child that touches the mount, so that no second one piles up."""
    return f"the filesystem at {path}"


def ask(host: Host, path: str) -> None:
    # A stat alone may be answered from the cache, and a shut-down XFS fails only the stat.
    host.usage(path)
    host.stat(path)


def read_health(host: Host, paths: Iterable[str]) -> dict[str, HostError | None]:
    """A `BrokenMountError` for a stale mount, and a `DeadlineError` for a hung one."""
    works = {subject(path): partial(ask, host, path) for path in paths}
    answers = host.isolated_each(works, DEADLINE)
    # Any other error is an answer, such as a server's refusal of root.
    return {
        path: answer if isinstance(answer, BrokenMountError | DeadlineError) else None
        for path in paths
        for answer in [answers[subject(path)]]
    }


def in_a_word(error: HostError | None) -> str:
    return "healthy" if error is None else "hung" if isinstance(error, DeadlineError) else "stale"
