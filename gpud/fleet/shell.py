"""Running gpud on many nodes through ClusterShell."""

from __future__ import annotations

import json
import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from ClusterShell.Propagation import RouteResolvingError
from ClusterShell.Task import task_self
from ClusterShell.Topology import TopologyError

from gpud import __version__
from gpud.fleet import clush
from gpud.fleet.answers import (
    NO_GPUD,
    OTHER_VERSION,
    Answer,
    Answers,
    Listener,
    interpret,
    unreachable,
)
from gpud.host.base import Completed

# The documented place comes first, because the `gpud` on PATH may be NVIDIA's monitor.
PROGRAMS = "/opt/gpud/bin/gpud", "gpud"


class OverSsh:
    def __init__(self, programs: Sequence[str], sudo: bool, listener: Listener) -> None:
        self._programs = programs
        self._sudo = sudo
        self._listener = listener
        self._task = clush.configured_task()

    def ask(
        self, names: Sequence[str], words: Sequence[str], stdin: bytes, deadline: float | None
    ) -> Answers:
        """Runs `gpud --json WORDS` on each. Every name gets an answer, in the order given."""
        cut_off = {
            name: unreachable(f"its gateway {gateways} does not work", "try `clush -w NODE true`")
            for name, gateways in clush.behind_dead_gateways(self._task, names).items()
        }
        command = remote_command(self._programs, self._sudo, words)
        rest = [name for name in names if name not in cut_off]
        answers = cut_off | _run(self._task, rest, command, stdin, deadline, self._listener)
        return {name: answers[name] for name in names}


class Simulated:
    """Each node is a simulated one in a folder of its own. Nothing leaves this machine."""

    def __init__(self, board: str, state_dir: str, listener: Listener) -> None:
        self._options = "--simulate", board, "--json"
        self._folder = f"{state_dir}/fleet"
        self._listener = listener

    def ask(
        self, names: Sequence[str], words: Sequence[str], stdin: bytes, deadline: float | None
    ) -> Answers:
        line = shlex.join([sys.executable, "-m", "gpud", *self._options, *words])
        folder = shlex.quote(self._folder)
        line, folder = line.replace("%", "%%"), folder.replace("%", "%%")
        command = f"exec {line} --node %h --state-dir {folder}/%h"
        task = task_self()
        task.set_info("fanout", 8)
        return _run(task, names, command, stdin, deadline, self._listener, remote=False, tree=False)


def remote_command(programs: Sequence[str], sudo: bool, words: Sequence[str]) -> str:
    """One line for any login shell. It runs no gpud of another version."""
    search = " || ".join(f"command -v {shlex.quote(program)}" for program in programs)
    run = f'"$gpud" --json {shlex.join(words)}'
    lines = [
        f"gpud=$({search}) || exit {NO_GPUD}",
        'said=$("$gpud" --version 2>&1 </dev/null | tail -n 1)',
        f'[ "$said" = "gpud {__version__}" ] || {{ echo "$said"; exit {OTHER_VERSION}; }}',
        *([f'[ "$(id -u)" = 0 ] || exec sudo -n {run}'] if sudo else []),
        f"exec {run}",
    ]
    return shlex.join(["sh", "-c", "; ".join(lines)])


def _run(
    task: Any,
    names: Sequence[str],
    command: str,
    stdin: bytes,
    deadline: float | None,
    listener: Listener,
    **route: bool,
) -> Answers:
    if not names:
        return {}
    gathered = _Gathered(listener)
    nodes = NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP)
    worker = task.shell(
        command, nodes=nodes, handler=gathered, timeout=deadline, stderr=True, stdin=True, **route
    )
    if stdin:
        worker.write(stdin)
    worker.set_write_eof()
    try:
        task.resume()
        late = unreachable(
            f"it did not answer within {deadline or 0:g} s", "look at it, or raise --timeout"
        )
    except (RouteResolvingError, TopologyError) as error:
        task.abort()
        late = unreachable(f"a gateway failed: {error}", "try `clush -w NODE true`")
    return {name: gathered.answer(name) or late for name in names}


class _Gathered(EventHandler):  # type: ignore[misc]
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener
        self._lines: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._statuses: dict[str, int] = {}

    def ev_read(self, worker: object, node: str, sname: str, msg: bytes) -> None:
        line = msg.decode(errors="replace")
        if sname == "stderr" and (event := _event(line)):
            self._listener(node, event)
        else:
            self._lines[node, sname].append(line)

    def ev_hup(self, worker: object, node: str, rc: int) -> None:
        self._statuses[node] = rc

    def answer(self, node: str) -> Answer | None:
        if node not in self._statuses:
            return None
        stdout, stderr = ("\n".join(self._lines[node, name]) for name in ("stdout", "stderr"))
        return interpret(node, Completed(self._statuses[node], stdout, stderr))


def _event(line: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        found = json.loads(line)
        return found if isinstance(found, dict) and "event" in found else None
    return None
