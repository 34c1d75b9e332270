"""Files and folders."""

from gpud.core.kind import Kind
from gpud.kinds.file.plan import plan
from gpud.kinds.file.probe import probe
from gpud.kinds.file.spec import FileEntry

KIND = Kind("file", (FileEntry,), probe, plan)
