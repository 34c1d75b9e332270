"""What `gpud doctor` looks for in Slurm."""

from __future__ import annotations

import json
from collections.abc import Iterator

from gpud.core.faults import Check, Fault, snippet
from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.kinds.slurm import gres
from gpud.kinds.slurm.inventory import controller_cure, read_inventory
from gpud.kinds.slurm.jobs import read_slurm


def gres_agree(host: Host, context: Context) -> Iterator[Fault]:
    slurm = read_slurm(host, context)
    if slurm.error:
        raise slurm.error
    if slurm.node is None or not gres.has_gpus(slurm.node, context):
        return
    node, inventory = slurm.node, read_inventory(host, slurm.node, context)
    state = f"State={node.state}" + (f" Reason={node.reason}" if node.reason else "")
    wrong = inventory.file.disagreements(inventory.devices)
    if not inventory.agreed:
        yield Fault(
            "slurm-gres-mismatch",
            "the node turns INVALID_REG and drains, or Slurm never hands out some of its GPUs",
            "the controller's Gres= does not match this node's devices",
            (inventory.disagreement, state),
            f"{controller_cure(inventory.line)} and slurmd; if Slurm is meant to have only some "
            "GPUs, name them in [slurm] `gpus`",
        )
    if wrong:
        yield Fault(
            "slurm-gres-conf-stale",
            "slurmd does not start, or jobs get a device that is not there",
            f"{inventory.file.path} does not match this node's devices",
            tuple(wrong),
            "copy the lines of `gpud show gres` into it and restart slurmd; or let gpud keep it, "
            "with `gpud apply --allow drain`",
            snippet("slurm", context, f"gres_conf = {json.dumps(inventory.file.path)}"),
        )
    if inventory.agreed and not wrong and node.invalid and "gres/gpu" in node.reason:
        yield Fault(
            "slurm-gres-unregistered",
            "the node is INVALID_REG, and Slurm refuses to resume it",
            "slurmd started before the present devices existed",
            (state, f"the devices match Gres={inventory.configured}"),
            f"restart slurmd, then run `scontrol update NodeName={node.name} State=UNDRAIN`",
        )


CHECKS: tuple[Check, ...] = (gres_agree,)
