"""MIG: each GPU's mode, instances and compute instances."""

from gpud.core.kind import kind_in
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.system.gpu.spec import GpuEntry

KIND = kind_in(__name__, MigEntry, GpuEntry)
