"""Reads the GPUs and, only if one has to change, the rest of the node."""

from __future__ import annotations

from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.kinds.gpu.mig.handover import rival_enabled
from gpud.kinds.gpu.mig.plan import Observed, plan
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.system.gpu.probe import read_known_cards
from gpud.system.gpu.surroundings import look_around


def probe(host: Host, context: Context) -> Observed:
    if not context.desired.of(MigEntry):
        return Observed()
    cards = read_known_cards(host, context)
    observed = Observed(cards, rival_enabled=rival_enabled(host))
    unsettled = {each.resource for each in plan(observed, context) if not each.in_sync}
    if not unsettled:
        return observed
    # Scanning every process's open files is slow, and matters only where a reset may follow.
    entries = context.desired.of(MigEntry)
    to_reset = [
        card
        for card in observed.cards
        if card.resets_to_change_mode
        and address("mig", card.number) in unsettled
        and any(card.named_by(entry.gpus) and entry.enabled != card.gpu.mig for entry in entries)
    ]
    around = look_around(host, cards, to_reset, context)
    return replace(observed, around=around)
