"""status, pause and resume."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from typing import Any

from gpud.cli import exits, terminal
from gpud.cli.invocation import Invocation
from gpud.cli.terminal import moment, plural, timestamp
from gpud.core.figures import Line, Span
from gpud.core.ledger import Ledger
from gpud.core.store import Store
from gpud.daemon import control
from gpud.daemon.control import Pause
from gpud.host.errors import HostError


def status(call: Invocation) -> int:
    with call.reports() as store:
        daemon, paused = control.running_daemon(store), control.current_pause(store)
        last = control.last_pass(store)
        now = store.host.now()
        try:
            ledger = store.load_ledger()
        except HostError as error:
            ledger = Ledger(warnings=(error.with_fix,))
        held = {name: each for name, each in ledger.backoff.items() if each.until > now}
    if call.json:
        terminal.print_json(
            {
                **call.json_heading,
                "daemon": daemon and asdict(daemon),
                "pause": paused and _pause_json(paused),
                "last_pass": last and {**last, "time": timestamp(last["time"])},
                "backoff": [
                    {"resource": name, "reason": each.reason, "until": timestamp(each.until)}
                    for name, each in held.items()
                ],
                "warnings": list(ledger.warnings),
            }
        )
        return exits.DONE
    running = (
        f"running (pid {daemon.pid}), mode {daemon.mode}, on {daemon.config}"
        if daemon
        else "not running"
    )
    terminal.print_lines(
        [
            (Span(f"Status of {call.heading}", "strong"),),
            f"  daemon     {running}",
            *([(Span(f"  pause      {_pause_text(paused)}", "attention"),)] if paused else ()),
            *(_pass_lines(last) if last else ["  last pass  none since the boot"]),
            *(
                f"  backoff    {name} until {moment(each.until)}: {each.reason}"
                for name, each in held.items()
            ),
            *((Span("  warning    ", "attention"), Span(text)) for text in ledger.warnings),
        ]
    )
    return exits.DONE


def pause(call: Invocation) -> int:
    duration = None if call.args.duration is None else call.duration("--for", call.args.duration)
    with call.store(writable=True) as store:
        _require_the_daemons_folder(call, store)
        now = store.host.now()
        paused = Pause(
            store.host.operator(),
            call.args.reason,
            now,
            None if duration is None else now + duration,
        )
        if warning := control.set_pause(store, paused):
            terminal.note(warning)
        # Once this returns, the daemon is changing nothing.
        with store.lock(cache(lambda: terminal.note("waiting for the step in hand to finish"))):
            pass
    return _say(call, _pause_json(paused), _pause_text(paused))


def resume(call: Invocation) -> int:
    with call.store(writable=True) as store:
        _require_the_daemons_folder(call, store)
        was_paused = control.current_pause(store)
        control.set_pause(store, None)
    return _say(call, None, "resumed" if was_paused else "was not paused")


def _require_the_daemons_folder(call: Invocation, store: Store) -> None:
    """Without sudo, a pause would land in the user's own folder and hold nothing."""
    if call.uses_own_folder and not control.running_daemon(store):
        raise HostError("pausing and resuming the service needs root", "run gpud with sudo")


def _say(call: Invocation, paused: dict[str, Any] | None, text: str) -> int:
    if call.json:
        terminal.print_json({**call.json_heading, "pause": paused})
    else:
        terminal.print_lines([f"{call.heading}: {text}"])
    return exits.DONE


def _pause_json(paused: Pause) -> dict[str, Any]:
    return {
        **asdict(paused),
        "since": timestamp(paused.since),
        "until": paused.until and timestamp(paused.until),
    }


def _pause_text(paused: Pause) -> str:
    until = moment(paused.until) if paused.until else "`gpud resume`"
    return f"paused by {paused.user} until {until}" + (
        f": {paused.reason}" if paused.reason else ""
    )


def _pass_lines(last: dict[str, Any]) -> Iterator[Line | str]:
    revision = f", revision {last['revision']}" if last["revision"] else ""
    yield f"  last pass  {moment(last['time'])}, by {last['by']}{revision}"
    verdict = Span("in sync", "added") if last["converged"] else Span("not in sync", "attention")
    yield (
        Span("  result     "),
        verdict,
        Span(f" ({plural(len(last['in_sync']), 'resource')} as the file says)"),
    )
    for step in last["steps"]:
        label = step.get("result", "drift")
        yield f"  {label:<10} {step['resource']}: {step['summary']} ({step['reason']})"
    for blocked in last["blocked"]:
        yield Span("  blocked    ", "removed"), Span(f"{blocked['resource']}: {blocked['reason']}")
        yield f"             fix: {blocked['fix']}"
    yield from (f"  orphan     {each['resource']}: {each['reason']}" for each in last["orphans"])
    yield from ((Span("  warning    ", "attention"), Span(text)) for text in last["warnings"])
