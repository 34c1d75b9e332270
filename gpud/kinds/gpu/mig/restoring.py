"""What `restore` goes by. One GPU's damaged record must not leave the others empty."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from pydantic import ValidationError

from gpud.core.ledger import Ledger, damaged_entry
from gpud.core.steps import Blocker, ResourcePlan
from gpud.host.errors import HostError
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.system.gpu.layouts import GpuRecord


def last_applied(ledger: Ledger) -> dict[str, MigEntry | HostError]:
    found: dict[str, MigEntry | HostError] = {}
    for resource in sorted(ledger.resources_of("mig")):
        try:
            record = ledger.record(GpuRecord, resource)
            if record.pci:
                layout = record.model_dump(mode="json", include={"enabled", "instances"})
                found[record.pci] = MigEntry.model_validate({"gpus": record.pci, **layout})
        except ValidationError as error:
            found[resource] = damaged_entry(resource, error)
        except HostError as error:
            found[resource] = error
    return found


def as_recorded(planned: Iterable[ResourcePlan], ledger: Ledger) -> list[ResourcePlan]:
    """A restore follows the ledger, and so must not rewrite it."""
    records = ledger.sound_records_of(GpuRecord, "mig")
    damaged = {
        resource: ResourcePlan(resource, blockers=(Blocker.from_error(error),))
        for resource, error in last_applied(ledger).items()
        if isinstance(error, HostError)
    }
    plans = {each.resource: replace(each, record=records.get(each.resource)) for each in planned}
    for resource, failure in damaged.items():
        plans[resource] = plans[resource].then(failure) if resource in plans else failure
    return list(plans.values())
