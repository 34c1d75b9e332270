"""Slurm: its jobs, the drain around a GPU change, and the node's GRES."""

from gpud.core.kind import kind_in
from gpud.system.slurm.spec import SlurmEntry

KIND = kind_in(__name__, SlurmEntry)
