"""Refreshing the package lists, which only an apply does, and only one that needs it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from gpud.core.context import Context
from gpud.core.steps import Step
from gpud.core.store import Store
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.conditions import PathExists
from gpud.system.declared_files import coming_texts
from gpud.system.packages.manager import find_manager
from gpud.system.packages.model import Manager

_FRESH_FOR = 600
# Repositories keep few old versions, so older lists name files that are gone.
_USABLE_FOR = 7 * 86400
_SOURCES = (
    *("/etc/apt/sources.list", "/etc/apt/sources.list.d", "/etc/apt/keyrings"),
    *("/etc/apt/trusted.gpg.d", "/etc/apt/auth.conf.d", "/etc/yum.repos.d"),
)


@dataclass(frozen=True)
class _Refresh:
    manager: Manager
    notes: _Notes

    def run(self, host: Host) -> None:
        """One repository that fails must not hide what the others offer."""
        host.write_text(self.notes.refreshed, self.manager.refresh(host))
        host.remove(self.notes.stale)


@dataclass(frozen=True)
class _Notes:
    refreshed: str
    """Holds what failed in gpud's last refresh."""
    stale: str
    """Is there if a download has since found a file gone."""


def refresh_step(host: Host, context: Context, reason: str) -> Step | None:
    """For a probe that finds the lists lacking. None if a refresh could bring nothing new."""
    manager = find_manager(host)
    if manager is None:
        return None
    coming = coming_sources(host, context)
    if not coming and _are_fresh(host, context, manager):
        return None
    return Step(
        "package",
        "refresh-lists",
        "refresh the package lists",
        reason,
        _Refresh(manager, _notes(host, context)),
        disrupts=(),
        consent="packages",
        after=tuple(map(PathExists, coming)),
        replan=True,
    )


def refresh_trouble(host: Host, context: Context) -> str:
    """To add to "no repository offers", where gpud's last refresh may be the reason."""
    failed = host.read_text(_notes(host, context).refreshed)
    return f" (the last refresh said: {failed})" if failed else ""


def why_outdated(host: Host, context: Context, manager: Manager) -> str | None:
    """Why a download should not go by the lists, although they have what is wanted."""
    if host.stat(_notes(host, context).stale):
        return "they name a file that the repository no longer has"
    last = _last_refresh(host, context, manager)
    if last is not None and host.now() - last > _USABLE_FOR:
        return "they are more than a week old"
    return None


def stale_note(host: Host, context: Context) -> str:
    """The path to give `note_stale` after a `StaleListsError`."""
    return _notes(host, context).stale


def note_stale(host: Host, path: str) -> None:
    with suppress(HostError):
        host.write_text(path, "")


def coming_sources(host: Host, context: Context) -> list[str]:
    """The repositories and keys that the file is about to add or change."""
    return [
        path
        for path, text in coming_texts(host, context).items()
        if (path in _SOURCES or path.rpartition("/")[0] in _SOURCES)
        and (host.read_text(path) or "") != text
    ]


def _notes(host: Host, context: Context) -> _Notes:
    folder = Store(host, context.state_dir).runtime_folder
    return _Notes(f"{folder}/lists-refreshed", f"{folder}/lists-stale")


def _last_refresh(host: Host, context: Context, manager: Manager) -> float | None:
    own = host.stat(_notes(host, context).refreshed)
    times = own.modified if own else None, manager.refreshed(host)
    return max(filter(None, times), default=None)


def _are_fresh(host: Host, context: Context, manager: Manager) -> bool:
    last = _last_refresh(host, context, manager)
    if last is None or host.stat(_notes(host, context).stale):
        return False
    folders = [path for path in _SOURCES if (info := host.stat(path)) and info.type == "directory"]
    paths = [*_SOURCES, *(f"{each}/{name}" for each in folders for name in host.listdir(each))]
    # A file dated in the future would otherwise ask for one refresh after another.
    edited = any(last < file.modified <= host.now() for file in filter(None, map(host.stat, paths)))
    return abs(host.now() - last) < _FRESH_FOR and not edited
