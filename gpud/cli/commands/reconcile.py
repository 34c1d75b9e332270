"""plan, apply, rollback and restore."""

from __future__ import annotations

import os
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from gpud.cli import exits, proposals, terminal
from gpud.cli.exits import UsageError
from gpud.cli.fleet import handover
from gpud.cli.invocation import Invocation
from gpud.cli.plan_text import outcome_lines, plan_lines
from gpud.cli.rehearsal import after_simulated_boots
from gpud.cli.running import progress_log, stop_requests
from gpud.config import cluster
from gpud.config.problems import ConfigError
from gpud.core import summary
from gpud.core.context import Desired
from gpud.core.facts import Facts
from gpud.core.loop import Outcome, Reconciler
from gpud.core.plan import Plan
from gpud.core.revisions import revision_of
from gpud.core.store import Store
from gpud.daemon import control
from gpud.host.errors import DeadlineError, HostError
from gpud.registry import REGISTRY
from gpud.review.applying import Apply, StaleError, require_facts
from gpud.review.proposal import Proposal, Request, propose
from gpud.system.packages.locks import package_manager_at_work

_BY_ITSELF = (
    'With changes = "auto" the daemon applies an edit of its file by itself. To prevent that, run '
    '`gpud pause`, or set changes = "on-apply".'
)


def plan(call: Invocation) -> int:
    if call.args.out is not None and (call.piped_revision or call.args.out.strip() in ("", "-")):
        raise UsageError("--out takes the name of a file, and does not go with --stdin")
    loaded = call.cluster()
    with call.store() as store:
        proposal = propose(_request(call, store, loaded))
        lines = proposals.lines(proposal, call.heading)
        result = proposals.as_json(proposal, lines) if call.json or call.args.out else {}
        warns = bool(call.args.out) and _the_daemon_would_take_it_up(proposal)
        if call.piped_revision:
            result |= handover.outlook(proposal)
    if call.args.out:
        from gpud.cli.commands import saved_plans

        if not call.json and proposal.plan.failed:
            terminal.print_lines(lines)
        saved_plans.save(call, proposal, result, proposals.plain(lines))
        command = f"gpud apply --plan {shlex.quote(call.args.out)}"
        lines += ["", f"Saved. Apply exactly this with `{command}`."]
        if warns:
            terminal.note(f"gpud: {_BY_ITSELF}")
    call.report(result, lines)
    found = proposal.plan
    return _exit_status(found) if call.args.check or found.failed else exits.DONE


def apply(call: Invocation) -> int:
    try:
        return _apply(call) if call.args.plan is None else _apply_saved(call)
    except StaleError as stale:
        return _refuse(call, stale)


def _apply(call: Invocation) -> int:
    loaded = call.cluster()
    _require_a_way_to_ask(call, "gpud plan")
    return _ask_and_apply(
        call, lambda store: _unless_the_daemon_undoes(call, _request(call, store, loaded))
    )


def _apply_saved(call: Invocation) -> int:
    from gpud.cli.commands import saved_plans

    saved = saved_plans.load(call)
    with call.store(writable=True) as store:
        request = _unless_the_daemon_undoes(call, saved.request(call, store))
        return _carry_out(call, request, saved.facts)


def rollback(call: Invocation) -> int:
    if call.args.dry_run:
        return _plan_rollback(call)
    _require_a_way_to_ask(call, "gpud rollback --dry-run")
    try:
        return _ask_and_apply(call, partial(_way_back, call))
    except StaleError as stale:
        return _refuse(call, stale)


def _plan_rollback(call: Invocation) -> int:
    with call.store() as store:
        proposal, current = propose(_way_back(call, store)), store.revisions.listed()[-1]
        lines = proposals.lines(proposal, call.heading)
        unfinished = current.unfinished or store.revisions.interrupted()
        rolled_back = current.by == "rollback" and not unfinished
        call.report({**proposals.as_json(proposal, lines), "rolled_back": rolled_back}, lines)
    return exits.FAILED if proposal.plan.failed else exits.DONE


def _way_back(call: Invocation, store: Store) -> Request:
    revisions, named = store.revisions, call.args.revision
    target = revisions.way_back() if named is None else revisions.find(named)
    earlier = cluster.parse(revisions.source(target.revision), target.file or call.config)
    return Request(store, earlier, call.node, call.consents(), back_to=target)


def restore(call: Invocation) -> int:
    deadline = call.duration("--deadline", call.args.deadline)
    end = time.monotonic() + deadline

    def out_of_time() -> bool:
        return time.monotonic() > end

    def give_up_in_time() -> None:
        if out_of_time():
            raise DeadlineError("another gpud held the lock until the deadline", "run it again")

    def show(found: Plan) -> None:
        if not call.json:
            terminal.print_lines(plan_lines(found, call.heading))

    with call.store(writable=True) as store, store.lock(give_up_in_time):
        file, problem = call.desired_or_kept(store)
        warnings = (f"{problem}; going by what was last applied",) if problem else ()
        desired = Desired(call.node, file.entries, warnings=warnings)
        desired = REGISTRY.to_restore(desired, store.load_ledger())
        # A boot's package jobs are usually short, and there is no second chance before Docker.
        for _ in range(round(deadline / 2) if desired.entries else 0):
            if out_of_time() or not package_manager_at_work(store.host):
                break
            store.host.sleep(1)
        reconciler = Reconciler(store, REGISTRY.at_boot(), desired, trigger="restore")
        with stop_requests(call) as requested:
            outcome = reconciler.apply(
                progress_log(call), on_plan=show, should_stop=lambda: requested() or out_of_time()
            )
        _tell_status(reconciler, "restore", outcome)
        call.report(summary.of_outcome(outcome), _news(outcome))
        return _exit_status(outcome.remaining)


def _request(call: Invocation, store: Store, loaded: cluster.Cluster) -> Request:
    delivers = bool(call.piped_revision)
    return Request(store, loaded, call.node, call.consents(), call.selection(), delivers=delivers)


def _require_a_way_to_ask(call: Invocation, preview: str) -> None:
    if not call.args.yes and not terminal.can_ask():
        raise UsageError(f"there is no terminal to ask on; check `{preview}`, then add --yes")


def _unless_the_daemon_undoes(call: Invocation, request: Request) -> Request:
    store = request.store
    daemon = control.running_daemon(store)
    if daemon is None or daemon.mode != "enforce" or control.current_pause(store):
        return request
    if store.revisions.to_enforce() == request.cluster.source:
        return request
    is_the_daemons = os.path.abspath(request.cluster.file) == daemon.config
    if not is_the_daemons and _source_on_disk(call, daemon.config) != request.cluster.source:
        raise UsageError(
            f"the daemon enforces {daemon.config}, and would undo this; run `gpud pause` first"
        )
    if request.selection.partial:
        raise UsageError(
            "the daemon enforces an earlier version of this file, and would undo this; apply "
            "without --only and --skip, or run `gpud pause` first"
        )
    return request


def _ask_and_apply(call: Invocation, request_on: Callable[[Store], Request]) -> int:
    """No lock is held while the question waits, so the answer may come too late."""
    approved = None
    if not call.args.yes:
        with call.store() as store:
            shown = propose(request_on(store))
            approved = shown.facts
            if _the_daemon_would_take_it_up(shown):
                _keep_from_the_daemon(call, shown)
            if not _is_approved(call, shown):
                return exits.NOT_IN_SYNC
    with call.store(writable=True) as store:
        return _carry_out(call, request_on(store), approved, was_shown=approved is not None)


def _the_daemon_would_take_it_up(proposal: Proposal) -> bool:
    request = proposal.request
    if request.back_to or not proposal.changes_the_file or request.policy.changes != "auto":
        return False
    return control.running_daemon(request.store) is not None


def _keep_from_the_daemon(call: Invocation, shown: Proposal) -> None:
    """Before the question, so that it holds however that ends: in a no, Ctrl-C or a stale yes."""
    log = progress_log(call)
    with call.store(writable=True) as store, store.lock(cache(lambda: log.info("lock-wait"))):
        why = f"{store.host.operator()} was asked about it, and has not applied it"
        try:
            store.revisions.set_aside(shown.request.cluster.revision, why)
        except HostError as error:
            terminal.note(f"gpud: {error.reason}. {_BY_ITSELF}")


def _is_approved(call: Invocation, shown: Proposal) -> bool:
    terminal.print_lines(proposals.lines(shown, call.heading), sys.stderr if call.json else None)
    question = "Roll back?" if shown.request.back_to else "Apply this plan?"
    if not shown.needs_approval or terminal.agrees(question):
        return True
    terminal.note("Nothing was changed.")
    if _the_daemon_would_take_it_up(shown):
        terminal.note("The daemon leaves this revision alone until you apply it, or edit the file.")
    call.report(summary.of_outcome(Outcome(shown.plan, (), shown.plan)), [])
    return False


def _carry_out(
    call: Invocation, request: Request, approved: Facts | None, *, was_shown: bool = False
) -> int:
    def approve(proposal: Proposal) -> None:
        if approved is not None:
            require_facts(approved, proposal)
        if call.args.approved is not None:
            handover.require_approved(call.args.approved, proposal)
        if request.back_to:
            _require_the_same_way_back(call, request)
        elif not request.delivers:
            _require_unedited(call, request)
        if not was_shown and not call.json:
            terminal.print_lines(proposals.lines(proposal, call.heading))

    def tell_status(outcome: Outcome) -> None:
        if not request.selection.partial:
            _tell_status(request.reconciler, "rollback" if request.back_to else "apply", outcome)

    log = progress_log(call)
    say_so = cache(lambda: log.info("lock-wait"))
    with stop_requests(call) as requested:

        def wait_for_the_lock() -> None:
            if requested():
                raise KeyboardInterrupt
            say_so()

        abandoned = _revisions_on_disk(call, request.store) if request.back_to else ()
        applied = Apply(
            request, log, requested, why=call.args.reason, on_pass=tell_status, abandoned=abandoned
        ).run(approve, wait_for_the_lock, wait=not call.args.no_wait)
    if applied.outcome.rebooting and request.store.host.simulated and not call.args.approved:
        applied = replace(applied, outcome=after_simulated_boots(request, applied.outcome, log))
    result = {**summary.of_outcome(applied.outcome), **proposals.end_as_json(applied)}
    call.report(result, [*_news(applied.outcome), *proposals.end_lines(applied)])
    return _exit_status(applied.outcome.remaining)


def _require_unedited(call: Invocation, request: Request) -> None:
    """It was read before the question and the wait for the lock, and may be outdated by now."""
    file = request.cluster.file
    if os.path.isfile(file) and _source_on_disk(call, file) != request.cluster.source:
        raise StaleError([f"{file} has been edited"], {})


def _require_the_same_way_back(call: Invocation, request: Request) -> None:
    if call.args.revision is not None:
        return
    was, now = request.cluster.revision, request.store.revisions.way_back().revision
    if now != was:
        raise StaleError([f"the revision to go back to is now {now}, not {was}"], {})


def _revisions_on_disk(call: Invocation, store: Store) -> tuple[str, ...]:
    daemon = control.running_daemon(store)
    files = {call.config, store.revisions.listed()[-1].file, daemon.config if daemon else ""}
    sources = map(partial(_source_on_disk, call), filter(None, files))
    return tuple(revision_of(source) for source in sources if source is not None)


def _source_on_disk(call: Invocation, file: str) -> bytes | None:
    with suppress(ConfigError):
        return cluster.read_source(call.local, file)
    return None


def _refuse(call: Invocation, stale: StaleError) -> int:
    fix = (
        "make a new plan"
        if getattr(call.args, "plan", None)
        else "run it again to see the new plan"
    )
    terminal.note("gpud: the plan is stale, so nothing was changed:")
    for line in (*stale.moved, f"fix: {fix}"):
        terminal.note(f"  {line}")
    if call.json:
        message = f"the plan is stale: {stale}; nothing was changed"
        error = {"message": message, "fix": fix, "stale": True, "moved": stale.moved}
        terminal.print_json({"errors": [{**error, "facts": stale.facts}]})
    return exits.FAILED if isinstance(stale, handover.NotApprovedError) else exits.NOT_IN_SYNC


def _tell_status(reconciler: Reconciler, by: str, outcome: Outcome) -> None:
    result = summary.of_outcome(outcome, diffs=False)
    control.report_pass(reconciler.store, by, reconciler.desired.revision, result)


def _news(outcome: Outcome) -> list[terminal.Text]:
    shown, left = outcome.approved, outcome.remaining
    has_news = shown.steps or outcome.results or left.blocked != shown.blocked
    return [*outcome_lines(outcome)] if has_news else []


def _exit_status(found: Plan) -> int:
    if found.failed:
        return exits.FAILED
    return exits.DONE if found.converged else exits.NOT_IN_SYNC
