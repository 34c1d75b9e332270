"""Every maximal A100-40GB layout, to every mix of profiles that one of them has."""

import copy
import json

import pytest

from tests.support import brute_force
from tests.support.node import A100, Node, mig

BASE_PROFILES = ["1g.5gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"]
LAYOUTS = brute_force.maximal_layouts(A100, BASE_PROFILES)
MIXES = sorted({tuple(sorted(name for name, _ in layout)) for layout in LAYOUTS})


def node_with(layout):
    node = Node(A100)
    node.set_layout(" ".join(f"{name}@{start}" for name, start in layout))
    return node


def wanted(mix):
    return tuple((name, (int(name[0]),), None) for name in mix)


def test_all_transitions_destroy_692_instances():
    assert (len(LAYOUTS), len(MIXES)) == (19, 14)
    total = 0
    for layout in LAYOUTS:
        for mix in MIXES:
            node = node_with(layout)
            optimum, _ = brute_force.least_harm(node.gpus[0], wanted(mix), busy=set())
            node.converge(mig(json.dumps(mix)))
            assert brute_force.satisfies(node.gpus[0], wanted(mix))
            assert len(node.changes("destroy-instance")) == optimum, (layout, mix)
            total += optimum
    assert total == 692


@pytest.mark.parametrize("mix", MIXES, ids=" ".join)
def test_with_one_instance_busy_it_finds_a_way_or_touches_nothing(mix):
    for layout in LAYOUTS:
        for _, start in layout:
            node = node_with(layout)
            job = node.run_job(start)
            before = copy.deepcopy(node.instance(start))
            best = brute_force.least_harm(node.gpus[0], wanted(mix), {(job.instance_id, 0)})
            left = node.apply(mig(json.dumps(mix))).remaining
            assert node.instance(start) == before
            if best is None:
                assert node.changes() == []
                assert f"pid {job.pid}" in left.blocked[0][1].reason
            else:
                assert brute_force.satisfies(node.gpus[0], wanted(mix))
                assert len(node.changes("destroy-instance")) == best[0]
