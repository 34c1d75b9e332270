"""Files and folders."""

from gpud.core.kind import kind_in
from gpud.kinds.os.file.spec import FileEntry

KIND = kind_in(__name__, FileEntry)
