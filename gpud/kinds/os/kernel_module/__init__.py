"""Kernel modules, loaded now and at boot."""

from gpud.core.kind import kind_in
from gpud.kinds.os.kernel_module.spec import ModuleEntry

KIND = kind_in(__name__, ModuleEntry)
