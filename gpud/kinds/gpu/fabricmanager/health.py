"""What is wrong with Fabric Manager, in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.kinds.gpu.fabricmanager import config_file
from gpud.kinds.gpu.fabricmanager.observed import Observed
from gpud.kinds.gpu.fabricmanager.spec import UNIT_COPY
from gpud.system.gpu.spec import GpuEntry
from gpud.system.systemd import dropins
from gpud.system.systemd.steps import waiting_for

_RETIRE = "set retire_unit_copy = true, and move what you need of it to `override`"
_RESTART = (
    "see /var/log/fabricmanager.log; to start afresh, drain the node and wait until no GPU is in "
    "use, then stop the unit, run `nvidia-smi -r`, and apply"
)


def mismatch(found: Observed) -> str:
    if found.version is None:
        return f"Fabric Manager is not installed, and driver {found.driver} needs it here"
    return f"Fabric Manager {found.version} does not work with the loaded driver {found.driver}"


def shadowing(found: Observed) -> str:
    changed = dropins.changed_keys(found.vendor_unit, found.unit_copy) if found.vendor_unit else []
    differs = f", from which it differs in {', '.join(changed)}" if changed else ""
    return f"it is a full copy that hides every update of the vendor's unit{differs}"


def warnings(found: Observed, *, retiring: bool, holding: bool) -> Iterator[str]:
    package = found.packages.installed
    if found.upgrades_unattended and package and not package.held and not holding:
        yield f"unattended upgrades could move {package.name} away from the driver; set hold = true"
    if found.unit_copy is not None and found.vendor_unit is not None and not retiring:
        yield f"{UNIT_COPY}: {shadowing(found)}; {_RETIRE}"
    if not found.needed:
        yield 'this board has no NVSwitch, so Fabric Manager will exit; use state = "auto"'


def faults(found: Observed, context: Context) -> Iterator[Blocker]:
    """An active unit and a good fabric state are separate facts, and both are needed."""
    unit = found.service.unit
    if unit.active != "active":
        waiting = waiting_for(unit)
        yield (
            waiting if found.unit_copy is None else replace(waiting, fix=f"if it hangs, {_RETIRE}")
        )
        return
    ignored = context.desired.of(GpuEntry)
    fabrics = {
        str(card.number): card.gpu.fabric
        for card in found.cards
        if card.gpu.fabric and not card.ignored_by(ignored)
    }
    # In the shared and vGPU modes a GPU registers only once its partition is activated.
    bare_metal = config_file.parse(found.config).get("FABRIC_MODE", "0") == "0"
    if failed := [
        f"{gpu} (status {f.status})" for gpu, f in fabrics.items() if f.completed and f.status
    ]:
        yield Blocker(f"it runs, but the fabric has failed on GPU {', '.join(failed)}", _RESTART)
    elif bare_metal and (
        pending := [gpu for gpu, fabric in fabrics.items() if not fabric.completed]
    ):
        yield Blocker(
            f"it runs, but GPU {', '.join(pending)} has not joined the fabric",
            _RESTART,
            waiting=True,
        )
