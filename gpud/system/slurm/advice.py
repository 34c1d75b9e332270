"""What to tell an administrator to do in Slurm, so that doing it ends no job.

A new total in `Gres=` makes the controller kill every job that holds a GPU of the node, drained or
not. A slurmd that starts with other devices hands out those of running jobs a second time.
"""

from __future__ import annotations

from gpud.system.slurm.gres import Version
from gpud.system.slurm.inventory import Inventory
from gpud.system.slurm.jobs import Slurm

_RECONFIGURE_RESTARTS_DAEMONS: Version = (23, 11, 0)


def set_line(inventory: Inventory, slurm: Slurm) -> str:
    configless = slurm.node is not None and slurm.node.installation.configless
    where = (
        "the controller's slurm.conf" if configless else "slurm.conf, here and on the controller"
    )
    # A restart of slurmctld alone would replace the reason of the drain with a count.
    if inventory.version >= _RECONFIGURE_RESTARTS_DAEMONS:
        reload = "run `scontrol reconfigure`"
    elif configless:
        reload = "restart slurmctld and run `scontrol reconfigure`"
    else:
        reload = "restart slurmctld"
    return f"in {where}, set `{inventory.line}` for this node alone, and {reload}"


def once_idle(slurm: Slurm, steps: str) -> str:
    node = slurm.node
    if node is None or (node.out_of_service and not slurm.jobs):
        return steps
    first = f"wait for {slurm.name_jobs() or 'its GPU jobs'} to end"
    if not node.out_of_service:
        drain = f"scontrol update NodeName={node.name} State=DRAIN Reason=GRES"
        first = f"drain the node with `{drain}` and {first}"
        steps += "; afterwards undrain it"
    return f"first {first}, or running GPU jobs are killed or lose their GPUs. Only then: {steps}"
