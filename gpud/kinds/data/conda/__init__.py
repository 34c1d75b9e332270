"""Conda environments, built in generations behind a symlink."""

from gpud.core.kind import kind_in
from gpud.kinds.data.conda.spec import CondaEntry

KIND = kind_in(__name__, CondaEntry)
