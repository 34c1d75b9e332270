"""What gpud remembers between runs. Losing it deletes nothing."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from gpud.core.addresses import kind_of
from gpud.core.steps import Debt, Record

FORMAT = 1


class NewerLedgerError(ValueError):
    pass


@dataclass(frozen=True)
class Strikes:
    """How often the daemon has had to act on a resource lately."""

    count: int
    until: float
    reason: str
    revision: str
    barred: bool = False
    """It failed after a step that needed consent, so the daemon uses no consent on it again."""


@dataclass(frozen=True)
class Ledger:
    records: Mapping[str, Record] = field(default_factory=dict)
    debts: tuple[Debt, ...] = ()
    strikes: Mapping[str, Strikes] = field(default_factory=dict)

    def records_of(self, kind: str) -> dict[str, Record]:
        return {name: record for name, record in self.records.items() if kind_of(name) == kind}

    def debt(self, resource: str, action: str) -> Debt | None:
        return next((debt for debt in self.debts if debt == Debt(resource, action)), None)

    def resources_of(self, kind: str) -> set[str]:
        """Those with a record or a debt."""
        names = [*self.records, *(debt.resource for debt in self.debts)]
        return {name for name in names if kind_of(name) == kind}

    def remembering(self, resource: str, keys: Record | None) -> Ledger:
        if keys is None:
            return self
        record = {**self.records.get(resource, {}), **keys}
        return replace(self, records={**self.records, resource: record})

    def without(self, resource: str) -> Ledger:
        kept = {name: record for name, record in self.records.items() if name != resource}
        return replace(self, records=kept)

    def owing(self, debts: Iterable[Debt]) -> Ledger:
        return replace(self, debts=tuple(sorted({*debts} | {*self.debts})))

    def paid(self, debts: Iterable[Debt]) -> Ledger:
        return replace(self, debts=tuple(sorted({*self.debts} - {*debts})))

    def dump(self) -> bytes:
        # It is written at every step, and `asdict` or an indent would take ten times as long.
        return json.dumps({"format": FORMAT, **vars(self)}, default=vars, sort_keys=True).encode()

    @classmethod
    def parse(cls, data: bytes) -> Ledger:
        """Raises ValueError for anything but a whole ledger of a known format."""
        try:
            stored = json.loads(data)
            if stored["format"] > FORMAT:
                raise NewerLedgerError(stored["format"])
            return cls(
                {name: {**record} for name, record in stored["records"].items()},
                tuple(Debt(**debt) for debt in stored["debts"]),
                {name: Strikes(**strikes) for name, strikes in stored["strikes"].items()},
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"unexpected structure ({error})") from error
