"""What the options of a fleet command come to: the file, the nodes, and the way to them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpud.cli import terminal
from gpud.cli.exits import UsageError
from gpud.cli.invocation import DEFAULT_CONFIG, Invocation
from gpud.config.cluster import Cluster
from gpud.config.hostlists import fold
from gpud.fleet import shell, targets
from gpud.fleet.answers import Answers, Nodes

_READ_SECONDS = 300.0
# With a batch at work, each step would drown these.
_RELAYED = {
    "lock-wait": "waiting for another gpud to finish its pass",
    "awaiting": "{resource}: {reason}",
    "step-failed": "{resource}: could not {summary}: {error}",
}


class FleetCall:
    def __init__(self, call: Invocation, cluster: Cluster | None) -> None:
        if call.named_node:
            raise UsageError("a fleet command takes its nodes from -w, not from --node")
        self.call = call
        self.cluster = cluster
        self.revision = cluster.revision if cluster else None
        self.timeout = _timeout(call)
        self.names = self._names()
        self._nodes = self._way_to_nodes()

    def ask(self, words: Sequence[str], *, with_file: bool) -> Answers:
        """For a command that changes nothing."""
        return self._ask(self.names, words, with_file, self.timeout or _READ_SECONDS)

    def apply(self, names: Sequence[str], words: Sequence[str]) -> Answers:
        """Without --timeout it has no deadline: a drain may take a day."""
        return self._ask(names, ["apply", "--yes", *words], True, self.timeout)

    def heading(self, what: str) -> str:
        simulated = f" (simulated {self.call.board})" if self.call.board else ""
        file = self.cluster and f", with {self.cluster.file}, revision {self.cluster.revision}"
        return f"{what} {fold(self.names)}{simulated}{file or ''}"

    def print_json(self, answers: Answers, **more: object) -> None:
        terminal.print_json(
            {
                "simulated": self.call.board,
                "revision": self.revision,
                **more,
                "nodes": {name: each.result for name, each in answers.items() if not each.trouble},
                "troubles": [
                    {"node": name, **asdict(each.trouble)}
                    for name, each in answers.items()
                    if each.trouble
                ],
            }
        )

    def _ask(
        self, names: Sequence[str], words: Sequence[str], with_file: bool, deadline: float | None
    ) -> Answers:
        if path := self.call.args.remote_config:
            words = [*words, f"--config={path}"]
        elif self.call.board:
            words = [*words, f"--config={DEFAULT_CONFIG}"]
        if not (with_file and self.cluster):
            return self._nodes.ask(names, words, b"", deadline)
        words = [*words, "--stdin", self.cluster.revision]
        return self._nodes.ask(names, words, self.cluster.source, deadline)

    def _names(self) -> list[str]:
        args, cluster = self.call.args, self.cluster
        if not args.nodes and not (cluster and cluster.nodes):
            why = f"{cluster.file} names no node" if cluster else f"there is no {self.call.config}"
            raise UsageError(f"{why}; give the nodes with -w, like -w 'dgx[01-08]'")
        try:
            wanted = args.nodes or (cluster.nodes if cluster else ())
            return targets.choose(wanted, args.exclude, cluster.groups if cluster else {})
        except ValueError as error:
            raise UsageError(str(error)) from error

    def _way_to_nodes(self) -> Nodes:
        call = self.call
        if call.board:
            return shell.Simulated(call.board, call.state_dir, self._relay)
        program = call.args.program or os.environ.get("GPUD_FLEET_PROGRAM")
        programs = [program] if program else shell.PROGRAMS
        return shell.OverSsh(programs, not call.args.no_sudo, self._relay)

    def _relay(self, node: str, event: dict[str, Any]) -> None:
        if self.call.json:
            terminal.note(json.dumps({**event, "node": node}))
        elif event["event"] in _RELAYED:
            terminal.note(f"{node}: {_RELAYED[event['event']].format_map(event)}")


def file_if_any(call: Invocation) -> Cluster | None:
    """A file that was asked for must be there."""
    named = "config" in call.args or os.environ.get("GPUD_CONFIG")
    return call.cluster() if named or os.access(call.config, os.R_OK) else None


def _timeout(call: Invocation) -> float | None:
    seconds = None if call.args.timeout is None else call.duration("--timeout", call.args.timeout)
    if seconds == 0:
        raise UsageError("--timeout is 0; give a duration like 30s, or leave it out")
    return seconds
