"""Whether a set of instances fits a GPU; if not, why, and the nearest sets that do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from gpud.host.nvml.model import Profile
from gpud.kinds.gpu.mig.placement import Want, Worth, arrange

_SUGGESTIONS = 3


def fits(wants: Sequence[Want], table: Sequence[Profile]) -> bool:
    return _broken_rule(wants, table) is None and arrange(wants, table) is not None


def explain_misfit(wants: Sequence[Want], table: Sequence[Profile]) -> tuple[str, str]:
    """The reason and the cure."""
    rule = _broken_rule(wants, table)
    unpinned = [want._replace(start=None) for want in wants]
    if fits(unpinned, table) and (found := arrange(unpinned, table, _keeps_pins(wants))):
        layout = ", ".join(f"{want.profile.name} at {want.start}" for want in found.wants)
        return (
            f"the layout does not fit: {rule or 'the pinned starts leave no room for it all'}",
            f"drop `start`, or use {layout}",
        )
    profiles = Counter(want.profile for want in wants)
    starts = "; ".join(f"{each.name} at {_either(each.starts)}" for each in sorted(profiles))
    nearest = " or ".join(map(_as_toml, _nearest(profiles, table)))
    return (
        f"the layout does not fit: {rule or f'each profile starts only at some slots ({starts})'}",
        f"the nearest that fit: {nearest}",
    )


def slot_count(table: Sequence[Profile]) -> int:
    return max((each.starts[-1] + each.size for each in table if each.starts), default=0)


def _broken_rule(wants: Sequence[Want], table: Sequence[Profile]) -> str | None:
    if not wants:
        return None
    counts = Counter(want.profile for want in wants)
    for want in wants:
        profile = want.profile
        if counts[profile] > profile.most:
            return f"a GPU holds at most {profile.most} x {profile.name}, not {counts[profile]}"
        if want.start is not None and want.start not in profile.starts:
            return f"{profile.name} can start only at slot {_either(profile.starts)}"
    for what, needed, available in (
        ("compute slices", sum(w.profile.slices for w in wants), max(p.slices for p in table)),
        ("memory slots", sum(w.profile.size for w in wants), slot_count(table)),
    ):
        if needed > available:
            return f"it needs {needed} {what}, and the GPU has {available}"
    with_engines = [want.profile.name for want in wants if not want.profile.name.endswith("-me")]
    if len(with_engines) > 1 and any(name.endswith("+me.all") for name in with_engines):
        return "a +me.all instance takes every media engine, so its neighbours must be -me"
    return None


def _keeps_pins(wants: Sequence[Want]) -> Worth:
    pins = {(want.profile, want.start) for want in wants}
    return lambda want, start: (want.profile, start) in pins


def _nearest(asked: Counter[Profile], table: Sequence[Profile]) -> list[Counter[Profile]]:
    """Mixes reached by dropping instances, or by shrinking one; the least lost comes first."""
    candidates = [*_subsets(sorted(asked.items()), slot_count(table))]
    if asked.total() <= slot_count(table):
        candidates += [
            asked - Counter([large]) + Counter([small])
            for large in asked
            for small in table
            if small.size < large.size and small.name.endswith("gb")
        ]

    def kept(mix: Counter[Profile]) -> tuple[int, int, int]:
        instances = list(mix.elements())
        return sum(p.slices for p in instances), sum(p.size for p in instances), len(instances)

    found: list[Counter[Profile]] = []
    for mix in sorted(candidates, key=kept, reverse=True):
        if len(found) >= _SUGGESTIONS or any(mix <= better for better in found):
            continue
        if fits([Want(each, (each.slices,)) for each in mix.elements()], table):
            found.append(mix)
    return found


def _subsets(counts: list[tuple[Profile, int]], room: int) -> Iterator[Counter[Profile]]:
    if not counts:
        yield Counter()
        return
    (profile, asked), *rest = counts
    for count in range(min(asked, profile.most, room // profile.size) + 1):
        for others in _subsets(rest, room - count * profile.size):
            yield others + Counter({profile: count})


def _as_toml(mix: Counter[Profile]) -> str:
    ordered = sorted(mix, key=lambda profile: (-profile.slices, profile.name))
    return "{ " + ", ".join(f'"{profile.name}" = {mix[profile]}' for profile in ordered) + " }"


def _either(starts: Sequence[int]) -> str:
    *most, last = [*map(str, starts)] or ["none"]
    return f"{', '.join(most)} or {last}" if most else last
