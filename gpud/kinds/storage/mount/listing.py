"""Planning a mount's line in fstab."""

from __future__ import annotations

from dataclasses import replace

from gpud.core.figures import Span
from gpud.core.steps import InTurn, ResourcePlan, Step
from gpud.kinds.storage.mount.actions import PutLine
from gpud.kinds.storage.mount.case import Case
from gpud.kinds.storage.mount.secrets import holds_secret, public_source
from gpud.kinds.storage.mount.site import MountRecord
from gpud.system import fstab
from gpud.system.systemd import steps as units
from gpud.system.systemd.actions import RELOAD
from gpud.system.writing import backup_path


def listing(case: Case) -> ResourcePlan:
    """systemd is reloaded too: it would hold on to the old line, and could undo the mount."""
    own = writing(case)
    unit = case.observed.units.get(case.entry.path)
    return own.then(
        reloading(case, bool(own.steps or (unit and (unit.outdated or not unit.exists))))
    )


def reloading(case: Case, needed: bool) -> ResourcePlan:
    return units.reloading(case.resource, needed and case.observed.systemd, case.context)


def writing(case: Case) -> ResourcePlan:
    site, absent, systemd = case.site, case.entry.state == "absent", case.observed.systemd
    if (not site.lines) if absent else site.line_matches:
        return case.doing()
    old, text = site.line, None if absent else site.wanted_line.render()
    paths = tuple({case.entry.path, site.path})
    backup = backup_path(case.context, fstab.PATH)
    put_back = PutLine(paths, old.text if old else None, backup, checked=False)
    created = site.record.created if site.record.has("created") else old is None and not site.top
    record = MountRecord(created=created, line=text, before=site.before, origin=case.origin)
    step = Step(
        case.resource,
        "remove-fstab-line" if absent else "write-fstab-line",
        f"{'remove it from' if absent else 'change it in' if old else 'add it to'} fstab",
        _reason(case),
        PutLine(paths, text, backup),
        disrupts=(),
        undo=InTurn((put_back, RELOAD)) if systemd else put_back,
        remember=None if absent else record,
        schedules=(units.pending_reload(case.resource, case.context),) * systemd,
    )
    shown = [Span(f"-{_masked(line)}", "removed") for line in site.lines]
    shown += [Span(f"+{text}", "added")] * bool(text and site.source.text)
    return replace(case.doing(step), figure=tuple((Span("  "), span) for span in shown))


def _reason(case: Case) -> str:
    if case.entry.state == "absent":
        return "the file no longer wants it"
    if case.site.line is None:
        return "it has no line"
    unseen = case.site.live and not case.site.differences
    return "its line differs" + ("; that counts from its next mount" if unseen else "")


def _masked(line: fstab.Line) -> str:
    if holds_secret(line.source, line.options):
        line = replace(line, source=public_source(line.source), options=("...",))
    return line.render()
