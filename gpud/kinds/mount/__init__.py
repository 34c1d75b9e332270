"""Lines of fstab, and the mounts that they describe."""

from gpud.core.kind import Kind
from gpud.kinds.mount.plan import plan
from gpud.kinds.mount.probe import probe
from gpud.kinds.mount.spec import MountEntry

KIND = Kind("mount", (MountEntry,), probe, plan)
