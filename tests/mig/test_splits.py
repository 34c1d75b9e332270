"""How an instance can be split into computes, which depends on whether its GPU aligns them."""

from itertools import combinations_with_replacement

import pytest

from gpud.config.problems import ConfigError
from gpud.sim.boards import gpu_models
from tests.mig.test_layouts import MIG_MODELS
from tests.support import brute_force
from tests.support.node import A100, H200, Node, mig, only_blocker, parse

THREE_THREE_ONE = '[{ profile = "7g", compute = [3, 3, 1] }]'
COUNTED = '{ "3c.7g" = 2, "1c.7g" = 1 }'
SEVEN_SLICES = [model for model in MIG_MODELS if gpu_models()[model]["slots"] == 8]


def splits(slices):
    """Those that have slices enough."""
    sizes = [size for size in (4, 3, 2, 1) if size < slices and (size, slices) != (3, 4)]
    return [
        split
        for count in range(1, slices + 1)
        for split in combinations_with_replacement(sizes, count)
        if sum(split) <= slices
    ]


@pytest.mark.parametrize("model", [A100, "A30", H200, "B200", "RTX-PRO-6000-Blackwell"])
def test_every_split_is_either_made_or_refused_before_any_change(model):
    refused = []
    for slices in {row["slices"] for row in gpu_models()[model]["profiles"]}:
        for split in splits(slices):
            node = Node(model)
            node.set_layout(gpu_models()[model]["profiles"][0]["name"] + "@0")
            body = mig(f'[{{ profile = "{slices}g", compute = {list(split)} }}]')
            if brute_force.has_room(model, slices, split):
                node.converge(body)
                assert list(node.splits().values()) == [list(split)]
            else:
                assert node.apply(body).remaining.blocked
                assert node.changes() == []
                refused.append(split)
    assert refused == ([(3, 3, 1)] if model in (H200, "B200") else [])


@pytest.mark.parametrize("instances", [THREE_THREE_ONE, COUNTED])
@pytest.mark.parametrize("now", ["off", "smallest", "whole"])
@pytest.mark.parametrize("model", SEVEN_SLICES)
def test_only_ampere_takes_two_3c_and_a_1c(model, now, instances):
    node, profiles = Node(model), gpu_models()[model]["profiles"]
    if now != "off":
        node.set_layout(profiles[0 if now == "smallest" else -1]["name"] + "@0")
    left = node.apply(mig(instances)).remaining
    if model.startswith("A100"):
        assert (left.converged, node.splits()) == (True, {0: [3, 3, 1]})
    else:
        assert "as 3c+3c+1c" in only_blocker(left).reason
        assert node.changes() == []


def test_a_model_without_a_built_in_table_is_taken_to_align(monkeypatch):
    monkeypatch.setitem(gpu_models(), "new", {**gpu_models()["B200"], "device_id": "0x9999"})
    node = Node("new")
    node.set_layout("1g.23gb@0")
    blocker = only_blocker(node.apply(mig(THREE_THREE_ONE)).remaining)
    assert "these cover 9 slots, and it has 8" in blocker.reason
    assert (blocker.fix, node.changes()) == ("leave one out, as in 3c+3c, or use smaller ones", [])


def test_a_live_instance_that_says_otherwise_is_believed(monkeypatch):
    monkeypatch.setitem(gpu_models(), "new", {**gpu_models()[H200], "aligns_computes": False})
    node = Node("new")
    node.set_layout("7g.141gb@0")
    node.converge(mig(THREE_THREE_ONE))


def test_a_file_that_names_the_model_is_refused_without_a_node():
    parse(mig(THREE_THREE_ONE, extra='model = "A100"'))
    with pytest.raises(ConfigError, match=r"on B300, 7g\.269gb cannot be split as 3c\+3c\+1c"):
        parse(mig(THREE_THREE_ONE, extra='model = "NVIDIA B300 SXM6 AC"'))


@pytest.fixture
def unaligned(monkeypatch):
    """An H200 whose driver turns out not to align."""
    monkeypatch.setitem(gpu_models(), "new", {**gpu_models()[H200], "aligns_computes": False})
    node = Node("new", "new", "B200")
    node.set_layout("7g.141gb@0:3@0,3@3,1@6")
    return node


def test_on_hopper_the_file_is_only_warned_of(unaligned):
    body = mig(THREE_THREE_ONE, extra='model = "H200"')
    [entry] = parse(body).desired("dgx01").entries
    assert ["unconfirmed" in each.message for each in entry.findings()] == [True]
    assert unaligned.plan(body).converged


@pytest.mark.parametrize("how", ["restore", "apply", "apply over another layout"])
def test_a_split_that_was_applied_comes_back(unaligned, how):
    unaligned.converge(mig(THREE_THREE_ONE))
    unaligned.reboot()
    if how == "apply over another layout":
        unaligned.set_layout("1g.18gb@0")
    result = unaligned.restore() if how == "restore" else unaligned.apply(mig(THREE_THREE_ONE))
    assert (result.remaining.converged, unaligned.splits()) == (True, {0: [3, 3, 1]})


def test_a_split_that_one_gpu_has_is_given_to_others_of_its_model(unaligned):
    unaligned.converge(mig(THREE_THREE_ONE, 1))
    assert unaligned.splits(1) == {0: [3, 3, 1]}
    assert "as 3c+3c+1c" in only_blocker(unaligned.plan(mig(THREE_THREE_ONE, 2))).reason


def test_the_drivers_own_refusal_still_spares_what_is_there(unaligned):
    unaligned.converge(mig(THREE_THREE_ONE))
    unaligned.reboot()
    unaligned.gpus[0].model = H200
    unaligned.set_layout("7g.141gb@0")
    assert "the driver cannot split" in only_blocker(unaligned.plan(mig(THREE_THREE_ONE))).reason


def test_a_busy_3c_in_the_lower_half_leaves_room_for_only_three_1c():
    node = Node("B200")
    node.set_layout("7g.180gb@0:3@0")
    node.run_job(0, compute=0)
    assert node.apply(mig('[{ profile = "7g", compute = [3, 1, 1, 1, 1] }]')).remaining.blocked
    assert node.changes() == []
    node.converge(mig('[{ profile = "7g", compute = [3, 1, 1, 1] }]'))


@pytest.mark.parametrize(("model", "old"), [("B200", "3g.90gb@4"), (H200, "7g.141gb@0")])
def test_through_pynvml_the_old_layout_stays(gpud, nvml, model, old):
    nvml.replace_gpus([model])
    with pytest.raises(ValueError, match="cannot be split"):
        nvml.set_layout(0, gpu_models()[model]["profiles"][-1]["name"] + "@0:3,3,1")
    nvml.set_layout(0, old)
    gpud.write(mig(THREE_THREE_ONE))
    assert "3c+3c+1c" in gpud.json("apply", "--yes", status=3)["blocked"][0]["reason"]
    assert nvml.mutations() == []


@pytest.mark.parametrize(
    ("model", "split", "in_order"),
    [(A100, [3, 3, 1], (3, 3, 1)), ("B200", [3, 1, 1, 1, 1], (1, 1, 1, 1, 3))],
)
def test_through_pynvml_a_tight_split_is_made(gpud, nvml, model, split, in_order):
    nvml.replace_gpus([model])
    gpud.write(mig(f'[{{ profile = "7g", compute = {split} }}]'))
    gpud.run("apply", "--yes")
    assert [computes for _, _, computes in nvml.layout(0)] == [in_order]
