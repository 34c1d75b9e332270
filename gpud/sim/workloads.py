"""Slurm and containers on a simulated node, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class SimJob:
    id: int
    user: str
    holds: list[int]
    """The serials of its computes, or for a whole GPU, -1 less its minor."""
    state: str = "RUNNING"


@dataclass
class SimSlurm:
    """The controller, which outlives this node's reboots."""

    name: str
    gres: str
    shown_gres: str | None = None
    """What scontrol still shows after a change, as Slurm 22.05 does."""
    conf: str = ""
    """The slurm.conf that it started with."""
    answers: bool = True
    drained: bool = False
    down: bool = False
    invalid: bool = False
    reason: str = ""
    jobs: list[SimJob] = field(default_factory=list)
    slurmd_started: int = 0
    found: list[str] = field(default_factory=list)
    """The type of each GPU that slurmd found when it started."""


@dataclass
class SimContainer:
    id: str
    name: str
    devices: list[str]
    how: str = "gpus"
    """--gpus, or "cdi", or "environment" with NVIDIA's runtime."""
    auto_remove: bool = False
    pid: int = 0
    started: int = 0
    holds: list[int] = field(default_factory=list)
    """As for a job."""
    stripped: bool = False
    """A reload of systemd has taken its GPUs."""
    proc: dict[str, str] = field(default_factory=dict)
    """Its processes' files under /proc."""
