"""doctor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace

from gpud.cli import exits, terminal
from gpud.cli.invocation import DEFAULT_CONFIG, Invocation
from gpud.config import cluster
from gpud.config.problems import ConfigError
from gpud.core.context import Context, Desired
from gpud.core.faults import Diagnosis, Fault, Skipped, diagnose
from gpud.core.figures import Line, Span
from gpud.core.ledger import Ledger
from gpud.core.store import Store
from gpud.host.errors import HostError
from gpud.registry import REGISTRY

_INDENT = " " * 12


def run(call: Invocation) -> int:
    with call.reports() as store:
        warnings: list[str] = []
        desired, ledger = _desired(call, store, warnings), _ledger(store, warnings)
        host = store.host
        context = Context(desired, ledger, frozenset(), "apply", host.boot_id(), store.folder)
        found = diagnose(host, context, REGISTRY.checks())
    if call.json:
        terminal.print_json({**call.json_heading, **asdict(found), "warnings": warnings})
    else:
        terminal.print_lines(_lines(found, warnings, call.heading))
    if found.faults:
        return exits.NOT_IN_SYNC
    return exits.FAILED if any(each.failed for each in found.skipped) else exits.DONE


def fault_lines(fault: Fault) -> Iterator[Line | str]:
    yield Span(fault.code, "removed"), Span(f"  {fault.cause}", "strong")
    yield f"  symptom   {fault.symptom}"
    for number, fact in enumerate(fault.evidence):
        yield (_INDENT if number else "  evidence  ") + fact
    yield f"  cure      {fault.cure}"
    if fault.snippet:
        yield f"{_INDENT}cluster.toml needs:"
    yield from ((Span(f"{_INDENT}  {line}", "added"),) for line in fault.snippet.splitlines())


def _desired(call: Invocation, store: Store, warnings: list[str]) -> Desired:
    """The file only refines the diagnosis, so nothing about it may prevent one."""
    try:
        return call.cluster().desired(call.node)
    except ConfigError as error:
        problem = error.problems[0]
    if call.config != DEFAULT_CONFIG or not problem.message.startswith("there is no such file"):
        warnings.append(f"{problem}; going on without that file")
    with suppress(ConfigError):
        return cluster.load(store.host, store.kept_config).desired(call.node)
    return Desired(call.node)


def _ledger(store: Store, warnings: list[str]) -> Ledger:
    try:
        ledger = store.load_ledger()
    except HostError as error:
        ledger = Ledger(warnings=(error.with_fix,))
    warnings += ledger.warnings
    return ledger


def _lines(found: Diagnosis, warnings: list[str], heading: str) -> Iterator[Line | str]:
    yield (Span(f"Diagnosis of {heading}", "strong"),)
    shown: dict[str, str] = {}
    for fault in found.faults:
        yield ""
        if first := shown.get(fault.snippet):
            yield from fault_lines(replace(fault, snippet=""))
            yield f"{_INDENT}cluster.toml needs the lines shown for {first}"
        else:
            yield from fault_lines(fault)
            shown |= {fault.snippet: fault.code} if fault.snippet else {}
    if found.skipped or warnings:
        yield ""
    yield from _skipped_lines(found.skipped)
    yield from ((Span("warning: ", "attention"), Span(warning)) for warning in warnings)
    blind = sum(each.failed for each in found.skipped)
    total = terminal.plural(len(found.faults), "fault") if found.faults else "No fault"
    yield ""
    yield f"{total} found" + (
        f"; {terminal.plural(blind, 'check')} could not look." if blind else "."
    )


def _skipped_lines(skipped: tuple[Skipped, ...]) -> Iterator[Line]:
    by_reason = defaultdict(list)
    for each in skipped:
        by_reason[replace(each, check="")].append(each.check)
    for why, checks in by_reason.items():
        # An area that is skipped whole is named once.
        areas = [check.partition(".")[0] for check in checks]
        names = dict.fromkeys(
            area if areas.count(area) == len(REGISTRY.checks()[area]) else check
            for area, check in zip(areas, checks, strict=True)
        )
        fix = f"; {why.fix}" if why.fix and why.failed else ""
        label = Span(f"skipped {', '.join(names)}: ", "attention" if why.failed else "faint")
        yield label, Span(why.reason + fix)
