"""Harmless, on a node whose devices are held by pods that run nothing."""

from hypothesis import given
from hypothesis import strategies as st

from gpud.sim import kubelet
from tests.properties import mig_cases
from tests.support import brute_force, scenes
from tests.support.node import A100, H200, Node
from tests.work.nodes import held_devices, join_kubernetes, use_the_drivers_ids

EVERY_CONSENT = "restart", "packages", "kill", "drain", "containers"


def start_pod(draw, node, name):
    offered = sorted(scenes.offered_devices(node.state))
    if not offered:
        return
    device = draw(st.sampled_from(offered))
    if device.startswith("gpu-"):
        scenes.run_pod(node.machine, name, [device], scenes.DRA_DRIVER)
        return
    pod = scenes.run_pod(node.machine, name, [device + draw(st.sampled_from(["", "::1"]))])
    quirk = draw(st.sampled_from([None, None, "init container", "a name of the plugin's own"]))
    pod.in_init_container = quirk == "init container"
    if quirk == "a name of the plugin's own":
        pod.devices = ["nvidia0"]


@given(st.sampled_from([A100, H200]), st.data())
def test_no_pod_loses_a_device_and_nothing_waits_once_they_have_ended(model, data):
    node = Node(model, model)
    for gpu in range(2):
        mig_cases.arrange(data.draw, node, gpu)
    use_the_drivers_ids(node)
    state = join_kubernetes(node)
    for number in range(data.draw(st.integers(1, 3))):
        start_pod(data.draw, node, f"ml/pod{number}")
    fault = data.draw(
        st.sampled_from([None, None, None, "answers", "knows_its_pods", "lists_claims", "stopped"])
    )
    if fault == "stopped":
        node.systemctl("stop", kubelet.UNIT)
    elif fault:
        setattr(state, fault, False)
    entries = [data.draw(mig_cases.entries(gpu, model)) for gpu in range(2)]
    body = "".join(entry.text for entry in entries)

    node.apply(body, allow=EVERY_CONSENT)
    assert {each for pod in state.pods for each in pod.holds} <= held_devices(node)

    state.answers = True
    for pod in state.pods:
        kubelet.end_pod(node.state, pod)
    node.apply(body, allow=EVERY_CONSENT)
    for entry in entries:
        reached = brute_force.satisfies(node.gpus[entry.gpu], entry.wanted)
        assert reached or mig_cases.truly_blocked(node, entry)
