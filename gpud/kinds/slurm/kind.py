"""The kind that finishes what a drain began."""

from gpud.core.kind import Kind
from gpud.kinds.slurm.plan import plan
from gpud.kinds.slurm.probe import probe
from gpud.kinds.slurm.spec import SlurmEntry

KIND = Kind("slurm", (SlurmEntry,), probe, plan)
