"""MIG: each GPU's mode, instances and compute instances."""

from gpud.core.kind import Kind
from gpud.kinds.gpu.spec import GpuEntry
from gpud.kinds.mig.plan import plan
from gpud.kinds.mig.probe import probe
from gpud.kinds.mig.spec import MigEntry

KIND = Kind("mig", (MigEntry, GpuEntry), probe, plan)
