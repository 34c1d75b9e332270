"""Conda environments, built in generations behind a symlink.

All but the spec is imported on first use, so that a node without envs pays nothing for them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.core.kind import Context, Kind
from gpud.core.steps import ResourcePlan
from gpud.host.base import Host
from gpud.kinds.conda.spec import CondaEntry

if TYPE_CHECKING:
    from gpud.kinds.conda.probe import Observed


def _probe(host: Host, context: Context) -> Observed:
    from gpud.kinds.conda.probe import probe

    return probe(host, context)


def _plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    from gpud.kinds.conda.plan import plan

    return plan(observed, context)


KIND = Kind("conda", (CondaEntry,), _probe, _plan)
