"""Slurm's steps without their effects, as a GPU's plan shows them in advance."""

from __future__ import annotations

from gpud.core.steps import Nothing, Step
from gpud.system.slurm.spec import RESOURCE


def write_gres_conf(path: str) -> Step:
    return Step(RESOURCE, "write-gres-conf", f"write {path}", "it lists each device", Nothing())


def restart_slurmd() -> Step:
    reason = "it finds the devices only when it starts"
    return Step(RESOURCE, "restart-slurmd", "restart slurmd", reason, Nothing())


def undrain() -> Step:
    return Step(RESOURCE, "undrain-node", "undrain this node", "gpud drained it", Nothing())
