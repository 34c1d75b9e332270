"""fleet status, plan, apply and doctor."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import partial

from gpud.cli import choices, exits, terminal
from gpud.cli.commands.fleet_call import FleetCall, file_if_any
from gpud.cli.commands.fleet_table import status_lines
from gpud.cli.commands.fleet_text import Body, doctor_body, folded, outcome_body, plan_body
from gpud.cli.exits import UsageError
from gpud.cli.invocation import Invocation
from gpud.cli.terminal import plural
from gpud.config.hostlists import fold
from gpud.core.figures import Line, Span
from gpud.fleet.answers import Answers
from gpud.fleet.rollout import Rollout, has_failed


def status(call: Invocation) -> int:
    fleet = FleetCall(call, file_if_any(call))
    answers = fleet.ask(["show", "node"], with_file=False)
    if call.json:
        fleet.print_json(answers)
    else:
        rows = {name: each.result for name, each in answers.items() if not each.trouble}
        troubled = {name: each for name, each in answers.items() if each.trouble}
        table = [*status_lines(rows, fleet.revision)]
        heading = Span(fleet.heading("Status of"), "strong")
        terminal.print_lines([(heading,), *([""] if table else []), *table])
        terminal.print_lines(folded(troubled, plan_body))
    return _worst(answers)


def doctor(call: Invocation) -> int:
    fleet = FleetCall(call, file_if_any(call))
    answers = fleet.ask(["doctor"], with_file=True)
    if call.json:
        fleet.print_json(answers)
    else:
        terminal.print_lines(_report(fleet.heading("Diagnosis of"), answers, doctor_body))
    return _worst(answers)


def plan(call: Invocation) -> int:
    fleet = FleetCall(call, call.cluster())
    rollout = _planned(fleet)
    if call.json:
        fleet.print_json(rollout.plans, **_progress(rollout))
    else:
        terminal.print_lines(_plan_lines(fleet, rollout))
    status = _exit_status(rollout)
    return status if call.args.check or status == exits.FAILED else exits.DONE


def apply(call: Invocation) -> int:
    fleet = FleetCall(call, call.cluster())
    if call.args.batch < 1:
        raise UsageError("--batch takes a number of nodes, 1 or more")
    if not call.args.yes and not terminal.can_ask():
        raise UsageError("there is no terminal to ask on; check `gpud fleet plan`, then add --yes")
    rollout = _planned(fleet)
    if not (call.json and call.args.yes):
        terminal.print_lines(_plan_lines(fleet, rollout), sys.stderr if call.json else None)
    if rollout.pending and not rollout.refusing and (call.args.yes or _confirmed(rollout)):
        try:
            rollout.run(call.args.batch, partial(_apply_batch, fleet, rollout))
        except KeyboardInterrupt:
            terminal.note(f"{fold(rollout.in_hand)} will stop after the step in hand.")
            terminal.note("Run the same command to resume.")
            raise
    if call.json:
        fleet.print_json(rollout.plans | rollout.applied, **_progress(rollout))
    else:
        terminal.print_lines(["", *_verdict(rollout)])
    return _exit_status(rollout)


def _planned(fleet: FleetCall) -> Rollout:
    args = fleet.call.args
    plans = fleet.ask(["plan", *_choices(fleet.call)], with_file=True)
    return Rollout(plans, installs=not (args.only or args.skip))


def _choices(call: Invocation) -> list[str]:
    """Checked here, so that a typo is one error and not one a node."""
    chosen = {
        "--only": choices.selectors(call.args.only),
        "--skip": choices.selectors(call.args.skip),
        "--allow": choices.consents(call.args.allow),
    }
    return [f"{option}={value}" for option, values in chosen.items() for value in sorted(values)]


def _confirmed(rollout: Rollout) -> bool:
    return terminal.agrees(f"Apply this to {plural(len(rollout.pending), 'node')}?")


def _apply_batch(fleet: FleetCall, rollout: Rollout, names: Sequence[str]) -> Answers:
    if not fleet.call.json:
        terminal.note(f"applying to {fold(names)}, of {len(rollout.pending)} left")
    approvals = ",".join(rollout.plans[name].result["approval"] for name in names)
    answers = fleet.apply(names, [*_choices(fleet.call), "--approved", approvals])
    if not fleet.call.json:
        terminal.print_lines(folded(answers, outcome_body))
    return answers


def _report(heading: str, answers: Answers, body: Body) -> Iterator[Line | str]:
    yield (Span(heading, "strong"),)
    yield from folded(answers, body)


def _plan_lines(fleet: FleetCall, rollout: Rollout) -> Iterator[Line | str]:
    yield from _report(fleet.heading("Plan for"), rollout.plans, plan_body)
    yield ""
    yield (Span(f"Total: {_tally(rollout, 'to apply')}.", "strong"),)


def _verdict(rollout: Rollout) -> Iterator[Line | str]:
    yield (Span(f"Result: {_tally(rollout, 'not started')}.", "strong"),)
    if culprits := rollout.stopped_by or rollout.refusing:
        what = "The rollout stopped at" if rollout.applied else "Nothing was changed, because of"
        cure = "Mend the cause, or leave nodes out with -x, and run the same command to resume."
        yield f"{what} {fold(culprits)}. {cure}"
    elif not rollout.applied:
        yield "Nothing was changed."


def _tally(rollout: Rollout, pending: str) -> str:
    states = _states(rollout)
    return "; ".join(
        f"{fold(names)} {pending if state == 'pending' else state.replace('_', ' ')}"
        for state, names in states.items()
        if names
    )


def _states(rollout: Rollout) -> dict[str, list[str]]:
    """Each node is in one."""
    states: dict[str, list[str]] = {
        state: [] for state in ("in_sync", "pending", "blocked", "failed", "left_out")
    }
    pending, refusing = set(rollout.pending), set(rollout.refusing)
    for name, answer in (rollout.plans | rollout.applied).items():
        if name in refusing or (name in rollout.applied and (answer.trouble or has_failed(answer))):
            state = "failed"
        elif answer.trouble:
            state = "left_out"
        elif name in pending:
            state = "pending"
        else:
            state = "in_sync" if answer.result["converged"] else "blocked"
        states[state].append(name)
    return states


def _progress(rollout: Rollout) -> dict[str, object]:
    return {
        "converged": _exit_status(rollout) == exits.DONE,
        **_states(rollout),
        "applied": list(rollout.applied),
        "stopped_by": rollout.stopped_by or rollout.refusing,
    }


def _exit_status(rollout: Rollout) -> int:
    states = _states(rollout)
    if states["failed"] or states["left_out"]:
        return exits.FAILED
    return exits.NOT_IN_SYNC if states["pending"] or states["blocked"] else exits.DONE


def _worst(answers: Answers) -> int:
    statuses = {exits.FAILED if each.trouble else each.status for each in answers.values()}
    if statuses - {exits.DONE, exits.NOT_IN_SYNC}:
        return exits.FAILED
    return exits.NOT_IN_SYNC if exits.NOT_IN_SYNC in statuses else exits.DONE
