"""Reads the GPUs and, only if one has to change, the rest of the node."""

from __future__ import annotations

from dataclasses import replace

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.kinds.gpu.mig.gpu_plan import Observed
from gpud.kinds.gpu.mig.handover import rival_enabled
from gpud.kinds.gpu.mig.occupants import read_occupants
from gpud.kinds.gpu.mig.plan import plan
from gpud.kinds.gpu.mig.publishing import NAMES, read_published
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.system.gpu.driver import driver_in_flux
from gpud.system.gpu.probe import read_known_cards
from gpud.system.gpu.switches import fabric_is_down


def probe(host: Host, context: Context) -> Observed:
    puts_back = any(map(context.puts_back, context.ledger.resources_of("mig")))
    has_names = any(entry.names for entry in context.desired.of(MigEntry))
    published = read_published(host, declared=has_names)
    if not context.desired.of_any_layout(MigEntry) and not puts_back and not published.slices:
        return Observed(published=published)
    cards = read_known_cards(host, context)
    observed = Observed(cards, rival_enabled(host), published)
    if all(each.in_sync for each in plan(observed, context) if each.resource != NAMES):
        return observed
    has_caps = bool(host.listdir("/proc/driver/nvidia-caps"))
    work = tuple(context.workloads(host, context))
    return replace(
        observed,
        work=work,
        occupants=tuple(read_occupants(host, context, work)) if has_names else (),
        wait=driver_in_flux(host),
        fabric_down=fabric_is_down(host, context),
        makes_device_nodes=has_caps and host.has_program("nvidia-smi"),
    )
