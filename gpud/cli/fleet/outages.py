"""Keeping a rollout to --max-unavailable, and from going past a node that has not come back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpud.cli import terminal
from gpud.cli.fleet.folding import renamed
from gpud.cli.fleet.patience import SETTLING_SECONDS, Patience
from gpud.cli.fleet.reach import Fleet
from gpud.cli.terminal import Text, plural, warning_lines
from gpud.config.hostlists import fold
from gpud.fleet.availability import outage_of, reboots, takes_out, within
from gpud.fleet.rollout import Rollout


def prepare(fleet: Fleet, rollout: Rollout) -> None:
    """Sets the limit, and takes account of earlier rollouts. It changes nothing on any disk."""
    due = [rollout.plans[name] for name in rollout.pending]
    rollout.unverified = fleet.unverified.notes()
    rollout.controller = None if fleet.call.board else fleet.call.node
    rollout.max_unavailable = getattr(fleet.call.args, "max_unavailable", None)
    if rollout.max_unavailable is None and any(map(reboots, due)):
        rollout.max_unavailable = 1
    if rollout.max_unavailable is None or not any(map(takes_out, due)):
        return
    for name in rollout.plans.keys() & rollout.unverified:
        plan, note = rollout.plans[name], rollout.unverified[name]
        rollout.plans[name] = note.judged(plan, has_turn=rollout.needs_turn(plan))


def forget_the_well(fleet: Fleet, rollout: Rollout) -> None:
    """Such as one whose daemon has finished for it. A plan of a part says too little."""
    for name in rollout.states["in_sync"]:
        if rollout.installs and name in rollout.unverified:
            fleet.unverified.forget(name)


def admitted(fleet: Fleet, rollout: Rollout, pending: Sequence[str]) -> list[str]:
    """Those of them that may go now, by a fresh look at every node of the command."""
    plans = {name: rollout.plans[name] for name in pending}
    if rollout.max_unavailable is None or not any(map(takes_out, plans.values())):
        return list(pending)
    patience, said = Patience(fleet.call), False
    end = patience.now() + SETTLING_SECONDS
    while True:
        looks = fleet.ask(["show", "node"]).items()
        rollout.outages = {name: outage for name, each in looks if (outage := outage_of(each))}
        names = within(rollout.max_unavailable, plans, rollout.outages)
        # Slurm may take a little to notice that a node is back.
        returning = [name for name in rollout.rebooted if name in rollout.outages]
        if names or not returning or patience.now() >= end:
            return names
        if not said and not fleet.call.json:
            terminal.note(f"waiting for {fold(returning)} to be back in service")
        said = True
        patience.pause()


def outlook_lines(rollout: Rollout) -> Iterator[Text]:
    rebooting = [name for name in rollout.pending if reboots(rollout.plans[name])]
    if not rebooting or rollout.max_unavailable is None or rollout.stopped_by:
        return
    most = plural(rollout.max_unavailable, "node")
    yield (
        f"{fold(rebooting)} will reboot, with at most {most} unavailable at a time "
        "(--max-unavailable)."
    )
    if others := [name for name in rollout.unverified if name not in rollout.plans]:
        yield from warning_lines(
            [f"{fold(others)} is not counted, and has not been seen well since its reboot"]
        )
    for name in filter(rollout.is_controller, rebooting):
        yield from warning_lines(
            [f"{name} is this machine, so it goes last; run this again after its reboot"]
        )


def held_lines(rollout: Rollout, is_saved: bool) -> Iterator[Text]:
    outages = rollout.outages
    yield (
        f"The rollout stopped, since --max-unavailable is {rollout.max_unavailable} and "
        f"{plural(len(outages), 'node is', 'nodes are')} unavailable already:"
    )
    alike = defaultdict(list)
    for name, outage in outages.items():
        alike[renamed(outage.reason, name, "NODE")].append(name)
    for reason, names in alike.items():
        yield f"  {fold(names)}: {reason if names[1:] else outages[names[0]].reason}"
    without = "make a plan that leaves" if is_saved else "leave"
    yield (
        f"To go on, run the same command once {'they are' if len(outages) > 1 else 'it is'} back, "
        f"or with --max-unavailable {len(outages) + 1}; or {without} nodes out of the count "
        "with -x."
    )
