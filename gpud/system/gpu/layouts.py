"""What the ledger holds for a GPU.

pci, uuid, enabled, instances   the layout last applied, which `restore` brings back
pin                             the PCI address that this index meant when it was applied
reset_failed                    the boot in which a reset did not activate the pending mode
"""

from __future__ import annotations

from collections.abc import Iterable

from gpud.core.ledger import Ledger
from gpud.core.steps import Record
from gpud.kinds.gpu.mig.reshape import Goal, Placed
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.system.gpu.probe import Card


def layout_record(card: Card, enabled: bool, goals: Iterable[Goal]) -> Record:
    instances = [
        {"profile": goal.profile.name, "start": goal.start, "compute": list(goal.split)}
        for goal in goals
    ]
    return {"pci": card.pci, "uuid": card.uuid, "enabled": enabled, "instances": instances}


def layouts_by_address(ledger: Ledger) -> dict[str, Record]:
    return {
        record["pci"]: record for record in ledger.records_of("mig").values() if "pci" in record
    }


def placements(record: Record) -> set[Placed]:
    return {
        (instance["profile"], instance["start"], tuple(instance["compute"]))
        for instance in record.get("instances", ())
    }


def entries_to_restore(ledger: Ledger) -> tuple[MigEntry, ...]:
    return tuple(
        MigEntry.model_validate(
            {"gpus": pci, "enabled": record["enabled"], "instances": record["instances"]}
        )
        for pci, record in layouts_by_address(ledger).items()
    )
