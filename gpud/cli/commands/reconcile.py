"""plan and apply."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from functools import cache

from gpud.cli import choices, exits, terminal
from gpud.cli.awaiting import see_through
from gpud.cli.carrying_out import exit_status, progress_log, report, run, stop_requests
from gpud.cli.commands import fleet_handover
from gpud.cli.exits import UsageError
from gpud.cli.invocation import Invocation
from gpud.cli.plan_text import plan_lines
from gpud.config.cluster import Cluster
from gpud.core import summary
from gpud.core.addresses import Selection, short_name
from gpud.core.loop import Outcome, Reconciler
from gpud.core.plan import Plan
from gpud.core.store import Store
from gpud.daemon import control
from gpud.registry import REGISTRY


def plan(call: Invocation) -> int:
    cluster = call.cluster()
    with call.store() as store:
        reconciler = _reconciler(call, store, cluster)
        found, outlook = reconciler.plan(), {}
        if call.piped_revision:
            outlook = fleet_handover.outlook(store, cluster, found, reconciler.selection.partial)
    if call.json:
        terminal.print_json({**call.json_heading, **summary.of_plan(found), **outlook})
    else:
        terminal.print_lines(plan_lines(found, call.heading))
    return exit_status(found) if call.args.check or found.failed else exits.DONE


def apply(call: Invocation) -> int:
    cluster = call.cluster()
    if not call.args.yes and not terminal.can_ask():
        raise UsageError("there is no terminal to ask on; check `gpud plan`, then add --yes")
    with call.store(writable=True) as store:
        reconciler = _reconciler(call, store, cluster)
        partial = reconciler.selection.partial
        _refuse_to_fight_the_daemon(store, cluster, partial)
        approved = None if call.args.yes else reconciler.plan()
        if approved and not _confirmed(call, approved):
            terminal.note("Nothing was changed.")
            if call.json:
                declined = summary.of_outcome(Outcome(approved, (), approved))
                terminal.print_json({**call.json_heading, **declined})
            return exits.NOT_IN_SYNC
        log = progress_log(call.json)
        with store.lock(cache(lambda: log.info("lock-wait"))):
            # A ledger that cannot be read stops the run before the file is taken up.
            store.load_ledger()
            if call.args.approved:
                approved = fleet_handover.require_approved(reconciler.plan(), call.args.approved)
                if not call.json:
                    terminal.print_lines(plan_lines(approved, call.heading))
            if not partial:
                if call.piped_revision:
                    fleet_handover.install(store, cluster)
                store.keep_config(cluster.source)
            taken_up = store.host.read(store.kept_config)
            with stop_requests(call) as requested:
                outcome = run(call, reconciler, log, approved, requested)
        if not requested() and not call.args.no_wait:
            outcome = see_through(call, reconciler, log, outcome, taken_up)
        return report(call, outcome)


def _reconciler(call: Invocation, store: Store, cluster: Cluster) -> Reconciler:
    args = call.args
    selection = Selection(choices.selectors(args.only), choices.selectors(args.skip))
    desired = cluster.desired(call.node)
    if (actual := short_name(store.host.hostname())) != call.node:
        caution = f"this machine is {actual}, and is compared with the entries for {call.node}"
        desired = replace(desired, warnings=(*desired.warnings, caution))
    return Reconciler(store, REGISTRY, desired, choices.consents(args.allow), selection)


def _refuse_to_fight_the_daemon(store: Store, cluster: Cluster, partial: bool) -> None:
    daemon = control.running_daemon(store)
    if daemon is None or daemon.mode != "enforce" or control.current_pause(store):
        return
    if store.host.read(store.kept_config) == cluster.source:
        return
    if os.path.abspath(cluster.file) != daemon.config:
        raise UsageError(
            f"the daemon enforces {daemon.config}, and would undo this; run `gpud pause` first"
        )
    if partial:
        raise UsageError(
            "the daemon enforces an earlier version of this file, and would undo this; apply "
            "without --only and --skip, or run `gpud pause` first"
        )


def _confirmed(call: Invocation, found: Plan) -> bool:
    terminal.print_lines(plan_lines(found, call.heading), sys.stderr if call.json else None)
    return not found.steps or terminal.agrees("Apply this plan?")
