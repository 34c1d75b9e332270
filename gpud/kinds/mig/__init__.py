"""MIG: each GPU's mode, instances and compute instances."""

from gpud.core.kind import kind_in
from gpud.kinds.gpu.spec import GpuEntry
from gpud.kinds.mig.spec import MigEntry

KIND = kind_in(__name__, MigEntry, GpuEntry)
