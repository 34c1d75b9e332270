"""What gpud remembers between runs. Losing it deletes nothing."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from gpud.core.addresses import kind_of
from gpud.core.records import P, PendingId, R, Stored
from gpud.host.errors import HostError

FORMAT = 2
_M = TypeVar("_M", bound=BaseModel)


class NewerLedgerError(ValueError):
    pass


@dataclass(frozen=True)
class Backoff:
    """How often the daemon has had to act on a resource lately."""

    count: int
    until: float
    reason: str
    revision: str
    barred: bool = False
    """It failed after a step that needed consent, so the daemon uses no consent on it again."""


@dataclass(frozen=True)
class Change:
    """New values for some of the ledger's entries. None removes one."""

    records: Mapping[str, Stored | None] = field(default_factory=dict)
    pending: Mapping[PendingId, Stored | None] = field(default_factory=dict)


@dataclass
class Ledger:
    """An entry gets its type when it is read, so a damaged one fails only its reader."""

    records: dict[str, Stored] = field(default_factory=dict)
    pending: dict[PendingId, Stored] = field(default_factory=dict)
    backoff: dict[str, Backoff] = field(default_factory=dict)

    def record(self, model: type[R], resource: str) -> R:
        """An empty one, where there is none."""
        return _typed(model, resource, self.records.get(resource, {}))

    def records_of(self, model: type[R], kind: str) -> dict[str, R]:
        return {name: self.record(model, name) for name in self.records if kind_of(name) == kind}

    def find(self, model: type[P], resource: str, subject: str = "") -> P | None:
        fields = self.pending.get(model.id_for(resource, subject))
        if fields is None:
            return None
        return _typed(model, resource, {**fields, "resource": resource, "subject": subject})

    def find_all(self, model: type[P], resource: str) -> list[P]:
        ids = [each for each in self.pending_ids(resource) if each.action == model.action]
        return [found for each in ids if (found := self.find(model, resource, each.subject))]

    def pending_ids(self, resource: str) -> tuple[PendingId, ...]:
        return tuple(sorted(each for each in self.pending if each.resource == resource))

    def resources_of(self, kind: str) -> set[str]:
        """Those with a record or a pending action."""
        names = [*self.records, *(each.resource for each in self.pending)]
        return {name for name in names if kind_of(name) == kind}

    def is_changed_by(self, change: Change) -> bool:
        return any(self.records.get(name) != new for name, new in change.records.items()) or any(
            self.pending.get(key) != new for key, new in change.pending.items()
        )

    def update(self, change: Change) -> None:
        _update(self.records, change.records)
        _update(self.pending, change.pending)

    def copy(self) -> Ledger:
        return Ledger({**self.records}, {**self.pending}, {**self.backoff})

    def dump(self) -> bytes:
        stored = {
            "format": FORMAT,
            "records": self.records,
            "pending": [
                {**key._asdict(), "fields": self.pending[key]} for key in sorted(self.pending)
            ],
            "backoff": self.backoff,
        }
        return json.dumps(stored, default=vars, sort_keys=True).encode()

    @classmethod
    def parse(cls, data: bytes) -> Ledger:
        """Raises ValueError for anything but a whole ledger of a known format."""
        try:
            stored = json.loads(data)
            if stored["format"] > FORMAT:
                raise NewerLedgerError(stored["format"])
            if stored["format"] == 1:
                stored = _from_format_1(stored)
            return cls(
                {name: {**record} for name, record in stored["records"].items()},
                {
                    PendingId(each["resource"], each["action"], each["subject"]): {**each["fields"]}
                    for each in stored["pending"]
                },
                {name: Backoff(**fields) for name, fields in stored["backoff"].items()},
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"unexpected structure ({error})") from error


def _from_format_1(stored: Stored) -> Stored:
    """Its records are unchanged. Each type of pending action reads its own `note`."""
    pending = []
    for each in stored["debts"]:
        action, _, subject = each["action"].partition(" ")
        fields = {"note": each.get("note", "")}
        pending.append({**each, "action": action, "subject": subject, "fields": fields})
    return {"records": stored["records"], "pending": pending, "backoff": stored["strikes"]}


def _update(entries: dict[Any, Stored], changes: Mapping[Any, Stored | None]) -> None:
    for key, new in changes.items():
        if new is None:
            entries.pop(key, None)
        else:
            entries[key] = new


def _typed(model: type[_M], resource: str, fields: Stored) -> _M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise HostError(
            f"what the ledger has for {resource} is damaged ({where}: {problem['msg'].lower()})",
            f"remove the entries for {resource} from ledger.json, in gpud's state folder",
        ) from error
