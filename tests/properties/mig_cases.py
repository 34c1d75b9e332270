"""Generated GPUs and [[mig]] entries. What is wanted is kept apart from how it is spelt."""

import json
from collections import Counter
from typing import NamedTuple

from hypothesis import strategies as st

from gpud.sim.boards import gpu_models
from tests.support import brute_force
from tests.support.node import mig

MODELS = [name for name, model in gpu_models().items() if model["profiles"]]


class Entry(NamedTuple):
    gpu: int
    wanted: tuple | None
    """(name, split, pinned start or None) for each instance, or None for MIG off."""
    as_counts: bool

    @property
    def text(self):
        if self.wanted is None:
            return mig(None, self.gpu)
        if self.as_counts:
            counts = Counter(name for name, _, _ in self.wanted)
            return mig("{" + ", ".join(f'"{n}" = {c}' for n, c in counts.items()) + "}", self.gpu)
        tables = [
            f'{{ profile = "{name}", compute = {json.dumps(split)}'
            + ("" if pin is None else f", start = {pin}")
            + " }"
            for name, split, pin in self.wanted
        ]
        return mig(f"[{', '.join(tables)}]", self.gpu)


@st.composite
def placements(draw, model):
    spots = [(name, at) for name, row in brute_force.rows(model).items() for at in row["starts"]]
    placed = []
    for spot in draw(st.lists(st.sampled_from(spots), max_size=12)):
        if brute_force.legal(model, [*placed, spot]):
            placed.append(spot)
    return placed


@st.composite
def computes(draw, model, slices):
    """(slices, start) of each compute. Mostly one of full size, sometimes none at all."""
    if draw(st.integers(0, 2)) < 2:
        return [(slices, 0)]
    spots = [
        (size, at)
        for size in (1, 2, 3, 4)
        for at in brute_force.compute_starts(model, slices, size)
    ]
    placed = []
    for spot in draw(st.lists(st.sampled_from(spots), max_size=6)):
        if brute_force.disjoint(
            (at, brute_force.compute_size(model, size)) for size, at in [*placed, spot]
        ):
            placed.append(spot)
    return placed


@st.composite
def layouts(draw, model):
    """In the notation of `Node.set_layout`."""
    words = []
    for name, start in draw(placements(model)):
        inside = draw(computes(model, int(name[0])))
        words.append(f"{name}@{start}:" + ",".join(f"{size}@{at}" for size, at in inside))
    return " ".join(words)


@st.composite
def entries(draw, gpu, model):
    style = draw(st.sampled_from(["counts", "counts", "list", "list", "off", "anything"]))
    if style == "off":
        return Entry(gpu, None, False)
    if style == "anything":
        names = draw(st.lists(st.sampled_from(sorted(brute_force.rows(model))), max_size=4))
        return Entry(gpu, tuple((name, (int(name[0]),), None) for name in names), True)
    wanted = []
    for name, start in draw(placements(model)):
        sizes = [size for size, _ in draw(computes(model, int(name[0])))] if style == "list" else []
        pin = start if style == "list" and draw(st.integers(0, 3)) == 3 else None
        wanted.append((name, tuple(sorted(sizes, reverse=True)) or (int(name[0]),), pin))
    return Entry(gpu, tuple(wanted), style == "counts")


def arrange(draw, node, gpu):
    """Gives an idle GPU any state that a person could have left it in."""
    device = node.gpus[gpu]
    if draw(st.integers(0, 3)) < 3:
        node.set_layout(draw(layouts(device.model)), gpu)
    else:
        device.instances, device.mig, device.pending_mig = [], False, False
    if draw(st.integers(0, 9)) == 9:
        device.pending_mig = not device.mig


def start_job(draw, node, gpu):
    device = node.gpus[gpu]
    seats = [(each.start, compute.id) for each in device.instances for compute in each.computes]
    if seats:
        start, compute = draw(st.sampled_from(seats))
        node.run_job(start, gpu, compute)
    elif not device.mig:
        node.run_job(gpu=gpu)


def busy(node, gpu):
    uuid = node.gpus[gpu].uuid
    return {(job.instance_id, job.compute_id) for job in node.state.processes if job.gpu == uuid}


def least_harm(node, entry):
    """The fewest (instances, computes) to destroy, or None if there is no way."""
    device, used = node.gpus[entry.gpu], busy(node, entry.gpu)
    if used and device.mig != (entry.wanted is not None):
        return None
    return brute_force.least_harm(device, entry.wanted or (), used)


def truly_blocked(node, entry):
    armed = node.gpus[entry.gpu].pending_mig != (entry.wanted is not None)
    return least_harm(node, entry) is None or bool(armed and busy(node, entry.gpu))


def work_in_progress(node):
    """Each job, with the very compute that it runs on."""
    return [
        (job.pid, gpu.mig, compute.serial if compute else None)
        for job in node.state.processes
        for gpu in node.gpus
        if job.gpu == gpu.uuid
        for compute in [
            each
            for instance in gpu.instances
            for each in instance.computes
            if (instance.id, each.id) == (job.instance_id, job.compute_id)
        ]
        or [None]
    ]


def snapshot(node):
    """The GPUs without their serial numbers, so that a rebuilt layout equals the original."""
    return tuple(
        (
            gpu.mig,
            gpu.pending_mig,
            frozenset(
                (each.profile, each.start, frozenset((c.slices, c.start) for c in each.computes))
                for each in gpu.instances
            ),
        )
        for gpu in node.gpus
    )
