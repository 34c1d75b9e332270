"""Every kind. Where no edge decides, steps run in this order."""

from __future__ import annotations

from typing import Any

from gpud.core.kind import Kind
from gpud.kinds import mig

KINDS: tuple[Kind[Any], ...] = (mig.KIND,)
