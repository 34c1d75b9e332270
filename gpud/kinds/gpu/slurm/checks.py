"""What `gpud doctor` looks for in Slurm."""

from __future__ import annotations

import json
from collections.abc import Iterator

from gpud.core.context import Context
from gpud.core.faults import Check, Fault, snippet
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.slurm.jobs import read_slurm


def gres_agree(host: Host, context: Context) -> Iterator[Fault]:
    slurm = read_slurm(host, context)
    node, inventory = slurm.node, slurm.inventory
    if slurm.error:
        raise slurm.error
    if isinstance(inventory, HostError):
        raise inventory
    if node is None or inventory is None:
        return
    state = f"State={node.state}" + (f" Reason={node.reason}" if node.reason else "")
    wrong = inventory.file.disagreements(inventory.devices)
    if not inventory.agreed:
        evidence = inventory.disagreement
        cure = slurm.once_idle(f"{slurm.how_to_set_line(inventory)}; restart slurmd")
        cure += ". If Slurm is meant to have only some GPUs, name them in [slurm] `gpus` instead"
        if inventory.obstacle:
            evidence, cure = inventory.obstacle.reason, inventory.obstacle.fix
        yield Fault(
            "slurm-gres-mismatch",
            "the node turns INVALID_REG and drains, or Slurm never hands out some of its GPUs",
            "the controller's Gres= does not match this node's devices",
            (evidence, state),
            cure,
        )
    if wrong:
        path, lines = inventory.file.path, ""
        if inventory.file.detection:
            cure = slurm.once_idle("remove those lines, and restart slurmd")
        else:
            cure = slurm.once_idle("copy the lines of `gpud show gres` into it; restart slurmd")
        if not inventory.file.detection and not node.installation.configless:
            cure += ". Or let gpud keep it, with `gpud apply --allow drain`"
            lines = snippet("slurm", context, f"gres_conf = {json.dumps(path)}")
        yield Fault(
            "slurm-gres-conf-stale",
            "slurmd does not start, or jobs get a device that is not there",
            f"{path} does not match this node's devices",
            tuple(wrong),
            cure,
            lines,
        )
    if inventory.agreed and not wrong and node.invalid and "gres/gpu" in node.reason:
        undrain = f"scontrol update NodeName={node.name} State=UNDRAIN"
        yield Fault(
            "slurm-gres-unregistered",
            "the node is INVALID_REG, and Slurm refuses to resume it",
            "slurmd started before the present devices existed",
            (state, f"the devices match Gres={inventory.configured}"),
            slurm.once_idle(f"restart slurmd, then run `{undrain}`"),
        )


CHECKS: tuple[Check, ...] = (gres_agree,)
