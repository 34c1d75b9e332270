"""Lines of fstab, and the mounts that they describe."""

from gpud.core.kind import kind_in
from gpud.kinds.storage.mount.spec import MountEntry

KIND = kind_in(__name__, MountEntry)
