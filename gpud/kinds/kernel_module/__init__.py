"""Kernel modules, loaded now and at boot."""

from gpud.core.kind import Kind
from gpud.kinds.kernel_module.plan import plan
from gpud.kinds.kernel_module.probe import probe
from gpud.kinds.kernel_module.spec import ModuleEntry

KIND = Kind("kernel_module", (ModuleEntry,), probe, plan)
