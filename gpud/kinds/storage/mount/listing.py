"""Planning a mount's line in fstab."""

from __future__ import annotations

from dataclasses import replace

from gpud.core.figures import Span
from gpud.core.steps import InTurn, ResourcePlan, Step
from gpud.kinds.storage.mount.actions import PutLine
from gpud.kinds.storage.mount.planner import MountPlanner
from gpud.kinds.storage.mount.secrets import holds_secret, public_source
from gpud.kinds.storage.mount.state import MountRecord
from gpud.system import fstab
from gpud.system.systemd import steps as units
from gpud.system.systemd.actions import RELOAD
from gpud.system.writing import backup_path


def listing(planner: MountPlanner) -> ResourcePlan:
    """systemd is reloaded too: it would hold on to the old line, and could undo the mount."""
    own = writing(planner)
    unit = planner.observed.units.get(planner.entry.path)
    return own.then(
        reloading(planner, bool(own.steps or (unit and (unit.outdated or not unit.exists))))
    )


def reloading(planner: MountPlanner, needed: bool) -> ResourcePlan:
    return units.reloading(planner.resource, needed and planner.observed.systemd, planner.context)


def writing(planner: MountPlanner) -> ResourcePlan:
    state, absent, systemd = (
        planner.state,
        planner.entry.state == "absent",
        planner.observed.systemd,
    )
    if (not state.lines) if absent else state.line_matches:
        return planner.doing()
    old, text = state.line, None if absent else state.wanted_line.render()
    paths = tuple({planner.entry.path, state.path})
    backup = backup_path(planner.context, fstab.PATH)
    put_back = PutLine(paths, old.text if old else None, backup, checked=False)
    created = state.record.created if state.record.has("created") else old is None and not state.top
    record = MountRecord(created=created, line=text, before=state.before, origin=planner.origin)
    step = Step(
        planner.resource,
        "remove-fstab-line" if absent else "write-fstab-line",
        f"{'remove it from' if absent else 'change it in' if old else 'add it to'} fstab",
        _reason(planner),
        PutLine(paths, text, backup),
        disrupts=(),
        undo=InTurn((put_back, RELOAD)) if systemd else put_back,
        remember=None if absent else record,
        schedules=(units.pending_reload(planner.resource, planner.context),) if systemd else (),
    )
    shown = [Span(f"-{_masked(line)}", "removed") for line in state.lines]
    if text and state.source.text:
        shown.append(Span(f"+{text}", "added"))
    return replace(planner.doing(step), figure=tuple((Span("  "), span) for span in shown))


def _reason(planner: MountPlanner) -> str:
    if planner.entry.state == "absent":
        return "the file no longer wants it"
    if planner.state.line is None:
        return "it has no line"
    unseen = planner.state.live and not planner.state.differences
    return "its line differs" + ("; that counts from its next mount" if unseen else "")


def _masked(line: fstab.Line) -> str:
    if holds_secret(line.source, line.options):
        line = replace(line, source=public_source(line.source), options=("...",))
    return line.render()
