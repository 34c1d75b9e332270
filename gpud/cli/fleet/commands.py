"""fleet status, plan, apply and doctor."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any

from gpud.cli import exits, terminal
from gpud.cli.exits import UsageError
from gpud.cli.fleet.text import doctor_body, folded, outcome_body, plan_body, status_lines
from gpud.cli.invocation import DEFAULT_CONFIG, Invocation
from gpud.cli.terminal import Text, plural
from gpud.config.cluster import Cluster
from gpud.config.hostlists import fold
from gpud.core.figures import Span
from gpud.fleet import shell, targets
from gpud.fleet.answers import Answers
from gpud.fleet.rollout import Rollout

_READ_SECONDS = 300.0
# With a batch at work, each step would drown these.
_RELAYED = {
    "lock-wait": "waiting for another gpud to finish its pass",
    "awaiting": "{resource}: {reason}",
    "step-failed": "{resource}: could not {summary}: {error}",
}


def status(call: Invocation) -> int:
    fleet = _Fleet(call, _file_if_any(call))
    answers = fleet.ask(["show", "node"], with_file=False)
    fleet.report(answers, _status_lines(fleet, answers))
    return _worst(answers)


def doctor(call: Invocation) -> int:
    fleet = _Fleet(call, _file_if_any(call))
    answers = fleet.ask(["doctor"], with_file=True)
    fleet.report(answers, chain([fleet.heading("Diagnosis of")], folded(answers, doctor_body)))
    return _worst(answers)


def plan(call: Invocation) -> int:
    fleet = _Fleet(call, call.cluster())
    rollout = _planned(fleet)
    status = _conclude(fleet, rollout, _plan_lines(fleet, rollout))
    return status if call.args.check or status == exits.FAILED else exits.DONE


def apply(call: Invocation) -> int:
    fleet = _Fleet(call, call.cluster())
    if call.args.batch < 1:
        raise UsageError("--batch takes a number of nodes, 1 or more")
    if not call.args.yes and not terminal.can_ask():
        raise UsageError("there is no terminal to ask on; check `gpud fleet plan`, then add --yes")
    rollout = _planned(fleet)
    if not (call.json and call.args.yes):
        terminal.print_lines(_plan_lines(fleet, rollout), sys.stderr if call.json else None)
    question = f"Apply this to {plural(len(rollout.pending), 'node')}?"
    if rollout.pending and not rollout.stopped_by and (call.args.yes or terminal.agrees(question)):
        try:
            rollout.run(call.args.batch, partial(_apply_batch, fleet, rollout))
        except KeyboardInterrupt:
            terminal.note(f"{fold(rollout.in_hand)} will stop after the step in hand.")
            terminal.note("Run the same command to resume.")
            raise
    return _conclude(fleet, rollout, _verdict(rollout))


class _Fleet:
    """What the options come to: the file, the nodes, and the way to them."""

    def __init__(self, call: Invocation, cluster: Cluster | None) -> None:
        if call.named_node:
            raise UsageError("a fleet command takes its nodes from -w, not from --node")
        self.call = call
        self.cluster = cluster
        self.revision = cluster.revision if cluster else None
        self.timeout = None
        if call.args.timeout is not None:
            self.timeout = call.duration("--timeout", call.args.timeout)
        if self.timeout == 0:
            raise UsageError("--timeout is 0; give a duration like 30s, or leave it out")
        self.names = self._names()
        self._nodes = self._way_to_nodes()

    def ask(self, words: Sequence[str], *, with_file: bool) -> Answers:
        """For a command that changes nothing."""
        return self._ask(self.names, words, with_file, self.timeout or _READ_SECONDS)

    def apply(self, names: Sequence[str], words: Sequence[str]) -> Answers:
        """Without --timeout it has no deadline: a drain may take a day."""
        return self._ask(names, ["apply", "--yes", *words], True, self.timeout)

    def heading(self, what: str) -> Span:
        simulated = f" (simulated {self.call.board})" if self.call.board else ""
        file = f", with {self.cluster.file}, revision {self.revision}" if self.cluster else ""
        return Span(f"{what} {fold(self.names)}{simulated}{file}", "strong")

    def report(self, answers: Answers, lines: Iterable[Text], **more: object) -> None:
        """Prints the answers with --json, and the lines without."""
        if not self.call.json:
            terminal.print_lines(lines)
            return
        nodes = {name: each.result for name, each in answers.items() if not each.trouble}
        troubles = [
            {"node": name, **asdict(each.trouble)} for name, each in answers.items() if each.trouble
        ]
        heading = {"simulated": self.call.board, "revision": self.revision}
        terminal.print_json({**heading, **more, "nodes": nodes, "troubles": troubles})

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

    def _way_to_nodes(self) -> shell.OverSsh | shell.Simulated:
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


def _file_if_any(call: Invocation) -> Cluster | None:
    """A file that was asked for must be there."""
    named = "config" in call.args or os.environ.get("GPUD_CONFIG")
    return call.cluster() if named or os.access(call.config, os.R_OK) else None


def _planned(fleet: _Fleet) -> Rollout:
    plans = fleet.ask(["plan", *_choices(fleet.call)], with_file=True)
    return Rollout(plans, installs=not fleet.call.selection().partial)


def _choices(call: Invocation) -> list[str]:
    """Checked here, so that a typo is one error and not one a node."""
    selection = call.selection()
    chosen = {"--only": selection.only, "--skip": selection.skip, "--allow": call.consents()}
    return [f"{option}={value}" for option, values in chosen.items() for value in sorted(values)]


def _apply_batch(fleet: _Fleet, rollout: Rollout, names: Sequence[str]) -> Answers:
    if not fleet.call.json:
        terminal.note(f"applying to {fold(names)}, of {len(rollout.pending)} left")
    approvals = ",".join(rollout.plans[name].result["approval"] for name in names)
    answers = fleet.apply(names, [*_choices(fleet.call), "--approved", approvals])
    if not fleet.call.json:
        terminal.print_lines(folded(answers, outcome_body))
    return answers


def _status_lines(fleet: _Fleet, answers: Answers) -> Iterator[Text]:
    yield fleet.heading("Status of")
    if rows := {name: each.result for name, each in answers.items() if not each.trouble}:
        yield ""
        yield from status_lines(rows, fleet.revision)
    yield from folded({name: each for name, each in answers.items() if each.trouble}, plan_body)


def _plan_lines(fleet: _Fleet, rollout: Rollout) -> Iterator[Text]:
    yield fleet.heading("Plan for")
    yield from folded(rollout.plans, plan_body)
    yield ""
    yield Span(f"Total: {_tally(rollout, 'to apply')}.", "strong")


def _verdict(rollout: Rollout) -> Iterator[Text]:
    yield ""
    yield Span(f"Result: {_tally(rollout, 'not started')}.", "strong")
    if rollout.stopped_by:
        what = "The rollout stopped at" if rollout.applied else "Nothing was changed, because of"
        cure = "Mend the cause, or leave nodes out with -x, and run the same command to resume."
        yield f"{what} {fold(rollout.stopped_by)}. {cure}"
    elif not rollout.applied:
        yield "Nothing was changed."


def _tally(rollout: Rollout, pending: str) -> str:
    return "; ".join(
        f"{fold(names)} {pending if state == 'pending' else state.replace('_', ' ')}"
        for state, names in rollout.states.items()
        if names
    )


def _conclude(fleet: _Fleet, rollout: Rollout, lines: Iterable[Text]) -> int:
    states = rollout.states
    status = exits.NOT_IN_SYNC if states["pending"] or states["blocked"] else exits.DONE
    if states["failed"] or states["left_out"]:
        status = exits.FAILED
    progress = {**states, "applied": list(rollout.applied), "stopped_by": rollout.stopped_by}
    fleet.report(rollout.answers, lines, converged=status == exits.DONE, **progress)
    return status


def _worst(answers: Answers) -> int:
    statuses = {exits.FAILED if each.trouble else each.status for each in answers.values()}
    if statuses - {exits.DONE, exits.NOT_IN_SYNC}:
        return exits.FAILED
    return exits.NOT_IN_SYNC if exits.NOT_IN_SYNC in statuses else exits.DONE
