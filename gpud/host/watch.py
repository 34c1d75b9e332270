"""Waiting for a change to some paths or to the mount table, or for a signal."""

from __future__ import annotations

import os
import select
import signal
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from inotify_simple import INotify, flags

from gpud.host.base import Host
from gpud.host.errors import HostError

_CHANGES = (
    flags.CREATE
    | flags.DELETE
    | flags.MOVED_FROM
    | flags.MOVED_TO
    | flags.CLOSE_WRITE
    | flags.ATTRIB
)
_ANY_NAME = "/"


class Watcher:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._inotify = INotify()
        self._names: dict[int, set[str]] = {}
        self._mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._signals, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        self._poll = select.poll()
        self._poll.register(self._inotify, select.POLLIN)
        self._poll.register(self._signals, select.POLLIN)
        self._poll.register(self._mounts, select.POLLPRI)

    def watch(self, paths: Iterable[str]) -> bool:
        """Returns whether any is new, since a change to it may have just been missed."""
        before = self._names
        # Adding a watch looks the path up, which hangs on a dead server. The child shares our
        # inotify instance, so what it adds stays. Without new watches, the interval still serves.
        with suppress(HostError):
            self._names = self._host.isolated("a watched folder", 10, partial(self._add, paths))
        for watch in before.keys() - self._names.keys():
            with suppress(OSError):
                self._inotify.rm_watch(watch)
        return any(not names <= before.get(watch, set()) for watch, names in self._names.items())

    def wait(self, seconds: float) -> bool:
        """Returns whether something changed. Returns early for a signal."""
        ready = dict(self._poll.poll(max(seconds, 0) * 1000))
        if self._signals in ready:
            os.read(self._signals, 512)
        events = self._inotify.read(timeout=0)
        return self._mounts in ready or any(
            not {event.name, _ANY_NAME}.isdisjoint(self._names.get(event.wd, ()))
            or event.mask & flags.Q_OVERFLOW
            for event in events
        )

    def _add(self, paths: Iterable[str]) -> dict[int, set[str]]:
        """A file is watched through its folder, so that replacing it counts too.

        A path that ends in a slash also stands for every name in that folder.
        """
        names = defaultdict(set)
        for text in paths:
            path = PurePath(text)
            if text.endswith("/") and path.name:
                with suppress(OSError):
                    names[self._inotify.add_watch(path, _CHANGES | flags.ONLYDIR)].add(_ANY_NAME)
            for child in (path, *path.parents):
                with suppress(OSError):
                    names[self._inotify.add_watch(child.parent, _CHANGES | flags.ONLYDIR)].add(
                        child.name
                    )
                    break
        return dict(names)
