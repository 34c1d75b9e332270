"""fleet switch. Each node goes by its own file in force, and keeps its own choice."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from gpud.cli import exits
from gpud.cli.commands.switch import asked_for
from gpud.cli.exits import UsageError
from gpud.cli.fleet import outages, turns
from gpud.cli.fleet.reach import Fleet, worst
from gpud.cli.fleet.reboots import Words
from gpud.cli.fleet.text import folded, layouts_body, plan_body
from gpud.cli.invocation import Invocation
from gpud.cli.terminal import Text
from gpud.config.hostlists import fold
from gpud.config.layouts import layout_name
from gpud.core.figures import Span
from gpud.fleet.answers import Answer, Answers, too_old
from gpud.fleet.rollout import Rollout
from gpud.review.proposal import Switch


def run(call: Invocation) -> int:
    switch = asked_for(call)
    if switch is None:
        return _list(Fleet.without_file(call))
    words = _words(call, switch)
    if not call.args.dry_run:
        turns.check_usage(call, f"gpud fleet {' '.join(words)} --dry-run")
    consents = turns.consents(call)
    fleet = Fleet.without_file(call)
    plans, left_alone = _plans(fleet, switch, [*words, "--dry-run", *consents])
    rollout = Rollout(turns.without_unattended(plans), passes_stale=True)
    outages.prepare(fleet, rollout)
    shown = _lines(fleet, rollout, left_alone)
    if call.args.dry_run:
        status = turns.conclude(fleet, rollout, shown, left_alone=left_alone)
        return status if status == exits.FAILED else exits.DONE
    command = Words([*words, "--dry-run"], [*words, "--yes"])
    turns.carry_out(fleet, rollout, shown, "Switch {}?", lambda plan: command)
    verdict = turns.verdict(fleet, rollout, left_alone=left_alone)
    return turns.conclude(fleet, rollout, verdict, left_alone=left_alone)


def _words(call: Invocation, switch: Switch) -> list[str]:
    """The name is checked here, so that a bad one is one error and not one a node."""
    if switch.layout is None:
        return ["switch", "--auto"]
    try:
        words = ["switch", layout_name(switch.layout)]
    except ValueError as error:
        raise UsageError(str(error)) from None
    return words if switch.length is None else [*words, f"--for={call.args.duration}"]


def _list(fleet: Fleet) -> int:
    answers = _layouts(fleet)
    fleet.report(answers, chain([fleet.heading("Layouts of")], folded(answers, layouts_body)))
    return worst(answers)


def _layouts(fleet: Fleet) -> Answers:
    answers = fleet.ask(["switch"])
    for name, answer in answers.items():
        if "invalid choice: 'switch'" in answer.error.get("message", ""):
            answers[name] = too_old(answer, "switch, as it knows no layouts")
    return answers


def _plans(fleet: Fleet, switch: Switch, words: list[str]) -> tuple[Answers, list[str]]:
    """With the nodes that have no layouts, such as a login node."""
    found = _layouts(fleet)
    left_alone = [name for name, each in found.items() if _has_no_layouts(each)]
    if len(left_alone) == len(found):
        raise UsageError(
            f"no file in force on {fold(left_alone)} has layouts; `gpud fleet apply` brings one in"
        )
    plans = {name: each for name, each in found.items() if name not in left_alone}
    # A node that cannot read its earlier choice is cured by a new one.
    able = [name for name, each in plans.items() if each.cause in (None, "error")]
    for name, plan in fleet.ask(words, able).items():
        chosen = {} if plan.trouble else {"chosen": _is_chosen(switch, found[name])}
        plans[name] = replace(plan, result=plan.result | chosen)
    return plans, left_alone


def _has_no_layouts(listing: Answer) -> bool:
    if listing.trouble:
        return listing.trouble.reason.startswith("there is no such file")
    return not listing.result["layouts"]


def _is_chosen(switch: Switch, listing: Answer) -> bool:
    """Whether the node has this choice already. One with --for begins anew at each turn."""
    if listing.trouble or listing.result["warning"] or switch.length is not None:
        return False
    due = listing.result["layout"]
    if switch.layout is None:
        return bool(due["by"] != "switch")
    return (due["by"], due["name"], due["chosen_until"]) == ("switch", switch.layout, None)


def _lines(fleet: Fleet, rollout: Rollout, left_alone: list[str]) -> Iterator[Text]:
    yield fleet.heading("Switch of")
    yield from folded(rollout.plans, plan_body)
    if left_alone:
        yield ""
        yield Span("Left alone", "strong")
        yield f"  {fold(left_alone)}: no file in force there has layouts"
    total = turns.tally({**rollout.states, "left_alone": left_alone}, "to switch")
    yield ""
    yield Span(f"Total: {total}.", "strong")
    yield from outages.outlook_lines(rollout)
