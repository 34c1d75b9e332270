"""daemon, status, pause and resume."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial
from typing import Any

from gpud.cli import exits, terminal
from gpud.cli.invocation import Invocation, readable_ledger
from gpud.cli.terminal import Text, moment, plural, timestamp, warning_lines
from gpud.core.figures import Span
from gpud.core.store import Store
from gpud.daemon import control
from gpud.daemon.control import Pause
from gpud.host.errors import HostError


def daemon(call: Invocation) -> int:
    from gpud.cli.logs import journal_log
    from gpud.daemon.passes import Passes
    from gpud.daemon.service import serve
    from gpud.daemon.source import Source

    log = journal_log(call.json)
    source = Source(call.local, os.path.abspath(call.config), call.node, log)
    passes = Passes(partial(call.store, writable=True), source, log)
    serve(call.local, call.state_dir, passes, log)
    return exits.DONE


def status(call: Invocation) -> int:
    with call.reports() as store:
        running, paused = control.running_daemon(store), control.current_pause(store)
        last, now, ledger = control.last_pass(store), store.host.now(), readable_ledger(store)
    held = {name: each for name, each in ledger.backoff.items() if each.until > now}
    result = {
        "daemon": running and asdict(running),
        "pause": paused and _pause_json(paused),
        "last_pass": last and {**last, "time": timestamp(last["time"])},
        "backoff": [
            {"resource": name, "reason": each.reason, "until": timestamp(each.until)}
            for name, each in held.items()
        ],
        "warnings": list(ledger.warnings),
    }

    def lines() -> Iterator[Text]:
        yield Span(f"Status of {call.heading}", "strong")
        if running:
            pid, mode, config = running.pid, running.mode, running.config
            yield f"  daemon     running (pid {pid}), mode {mode}, on {config}"
        else:
            yield "  daemon     not running"
        if paused:
            yield Span(f"  pause      {_pause_text(paused)}", "attention")
        yield from _pass_lines(last) if last else ["  last pass  none since the boot"]
        for name, each in held.items():
            yield f"  backoff    {name} until {moment(each.until)}: {each.reason}"
        yield from warning_lines(ledger.warnings, "  warning    ")

    call.report(result, lines())
    return exits.DONE


def pause(call: Invocation) -> int:
    duration = None if call.args.duration is None else call.duration("--for", call.args.duration)
    with call.store(writable=True) as store:
        _require_the_daemons_folder(call, store)
        now = store.host.now()
        until = None if duration is None else now + duration
        paused = Pause(store.host.operator(), call.args.reason, now, until)
        if warning := control.set_pause(store, paused):
            terminal.note(warning)
        # Once this returns, the daemon is changing nothing.
        with store.lock(cache(lambda: terminal.note("waiting for the step in hand to finish"))):
            pass
    return call.done({"pause": _pause_json(paused)}, _pause_text(paused))


def resume(call: Invocation) -> int:
    with call.store(writable=True) as store:
        _require_the_daemons_folder(call, store)
        was_paused = control.current_pause(store)
        control.set_pause(store, None)
    return call.done({"pause": None}, "resumed" if was_paused else "was not paused")


def _require_the_daemons_folder(call: Invocation, store: Store) -> None:
    """Without sudo, a pause would land in the user's own folder and hold nothing."""
    if call.uses_own_folder and not control.running_daemon(store):
        raise HostError("pausing and resuming the service needs root", "run gpud with sudo")


def _pause_json(paused: Pause) -> dict[str, Any]:
    until = paused.until and timestamp(paused.until)
    return {**asdict(paused), "since": timestamp(paused.since), "until": until}


def _pause_text(paused: Pause) -> str:
    until = moment(paused.until) if paused.until else "`gpud resume`"
    reason = f": {paused.reason}" if paused.reason else ""
    return f"paused by {paused.user} until {until}{reason}"


def _pass_lines(last: dict[str, Any]) -> Iterator[Text]:
    revision = f", revision {last['revision']}" if last["revision"] else ""
    yield f"  last pass  {moment(last['time'])}, by {last['by']}{revision}"
    verdict = Span("in sync", "added") if last["converged"] else Span("not in sync", "attention")
    in_sync = plural(len(last["in_sync"]), "resource")
    yield Span("  result     "), verdict, Span(f" ({in_sync} as the file says)")
    for step in last["steps"]:
        label = step.get("result", "drift")
        yield f"  {label:<10} {step['resource']}: {step['summary']} ({step['reason']})"
    for blocked in last["blocked"]:
        yield Span("  blocked    ", "removed"), Span(f"{blocked['resource']}: {blocked['reason']}")
        yield f"             fix: {blocked['fix']}"
    yield from (f"  orphan     {each['resource']}: {each['reason']}" for each in last["orphans"])
    yield from warning_lines(last["warnings"], "  warning    ")
