"""The ledger on disk: a snapshot, a copy of it, and a journal of the changes since.

Two rules make every crash safe. The copy is written before the snapshot, so it is never the older
one. And a snapshot gains only what the journal has, so replaying that a second time does nothing.
"""

from __future__ import annotations

import zlib
from contextlib import suppress

from gpud.core.ledger import FORMAT, Change, Ledger, NewerLedgerError
from gpud.host.base import Host
from gpud.host.errors import HostError

# For the steps that only a later round of an apply will list.
_SPARE_BYTES = 128 << 10


class LedgerFiles:
    """Reading needs no lock. Whoever writes has held the store's lock since before reading."""

    def __init__(self, host: Host, folder: str) -> None:
        self._host = host
        self._snapshot = f"{folder}/ledger.json"
        self._copy = f"{folder}/ledger.copy.json"
        self._before_edit = f"{folder}/ledger.before-edit.json"
        self._journal = f"{folder}/ledger.journal"
        while not self._read():
            pass

    def _read(self) -> bool:
        """False if a writer got in between, so that the parts may not belong together."""
        self._data, journal = self._read_file(self._snapshot), self._host.read(self._journal)
        self.ledger = self._parse_snapshot()
        # A journal is begun only beside a snapshot of this format. If that has since been moved
        # aside, or an older gpud has written its own, the journal is void.
        self._takes_journal = self.ledger.stored_format == FORMAT
        self._has_journal = journal is not None
        self._size = self._end = 0
        if journal and self._takes_journal:
            self._replay(journal)
            if not (self._host.read(self._journal) or b"").startswith(journal[: self._end]):
                return False
        return self._read_file(self._snapshot) == self._data

    def _read_file(self, path: str) -> bytes | str | None:
        """Text says why it cannot be read."""
        try:
            return self._host.read(path)
        except HostError as error:
            return error.reason

    def _parse_snapshot(self) -> Ledger:
        if isinstance(self._data, str):
            with suppress(HostError):
                return self._last_good_one(self._data)
            # Without a copy, the read's own error says what to do. The ledger may well be whole.
            self._data = self._host.read(self._snapshot)
        try:
            return Ledger() if self._data is None else self._parse(self._data)
        except ValueError as error:
            why = error if self._data else "it is empty"
            return self._last_good_one(f"{self._snapshot} is damaged: {why}")

    def _last_good_one(self, damage: str) -> Ledger:
        try:
            ledger = self._parse(self._host.read(self._copy) or b"")
        except ValueError:
            raise HostError(
                f"{damage}; and there is no good copy",
                "move it aside and run `gpud apply`; without it gpud deletes nothing, but "
                "forgets its orphans and GPU pins",
            ) from None
        ledger.warnings = (f"{damage}; using its last good copy",)
        return ledger

    def _parse(self, data: bytes) -> Ledger:
        try:
            return Ledger.parse(data)
        except NewerLedgerError as error:
            raise HostError(
                f"{self._snapshot} was written by a newer gpud (format {error}; this one reads "
                f"up to {FORMAT})",
                "upgrade gpud",
            ) from error

    def _replay(self, journal: bytes) -> None:
        """A last line that a crash has torn does not count, and the next one overwrites it."""
        self._size, position, skipped = len(journal), 0, False
        for line in journal.split(b"\n")[:-1]:
            start, position = position, position + len(line) + 1
            text = line.partition(b" ")[2]
            with suppress(ValueError):
                if line + b"\n" == _line(text):
                    self.ledger.update(Change.parse(text))
                    skipped |= start != self._end
                    self._end = position
            # A torn line has a hole of zeros, or lacks its beginning. This one was written whole.
            skipped |= position != self._end and text.startswith(b'{"backoff') and b"\0" not in line
        if skipped:
            self.ledger.warnings += (f"{self._journal} has a damaged line; going on without it",)

    def reserve(self, size: int) -> None:
        """Takes room on the disk for that many more bytes of changes."""
        if not self._takes_journal:
            # An older gpud must find a ledger that it refuses, not one that lacks the journal.
            self._remove_journal()
            self._write_snapshot(self.ledger)
        if self._end + size > self._size:
            self._has_journal = True
            self._host.reserve(self._journal, self._end + size + _SPARE_BYTES)
            self._size = self._end + size + _SPARE_BYTES

    def record(self, change: Change) -> None:
        line = _line(change.dump())
        self.reserve(len(line))
        self._host.overwrite(self._journal, self._end, line)
        self._end += len(line)
        self.ledger.update(change)

    def save(self, ledger: Ledger) -> tuple[str, ...]:
        """Ends a run. Returns a warning if the ledger is safe, but still needs its journal."""
        if ledger != self.ledger and self._size:
            self.record(self.ledger.change_to(ledger))
        elif ledger != self.ledger:
            self._remove_journal()
            self._write_snapshot(ledger)
            return ()
        try:
            if self._end or self._read_file(self._copy) not in (None, self._data):
                if not self._takes_journal:
                    self._remove_journal()
                self._write_snapshot(ledger)
            self._remove_journal()
        except HostError as error:
            return (f"the ledger is whole, but could not be tidied: {error.with_fix}",)
        return ()

    def _write_snapshot(self, ledger: Ledger) -> None:
        data, copy = ledger.dump(), self._read_file(self._copy)
        # An edit may have damaged an entry, which shows only when its kind reads it.
        if isinstance(copy, bytes) and copy not in (self._data, data):
            self._host.write(self._before_edit, copy)
        self._host.write(self._copy, data)
        self._host.write(self._snapshot, data)
        self.ledger, self._data, self._takes_journal = ledger.copy(), data, True

    def _remove_journal(self) -> None:
        if self._has_journal:
            self._host.remove(self._journal)
        self._has_journal, self._size, self._end = False, 0, 0


def _line(text: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(text), text)
