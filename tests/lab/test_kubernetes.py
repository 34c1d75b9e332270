"""A real kubelet and containerd, with a moved root dir. Only the device plugin is a stand-in."""

import pytest

from .kubelet import Kubelet

RESOURCE = "nvidia.com/mig-3g.71gb"
POD = "pod ml/train-dgx-lab"


def mig(instances):
    return f"[[mig]]\ngpus = 0\ninstances = {instances}\n"


@pytest.fixture
def kubelet(guest, node):
    kubelet = Kubelet(guest)
    yield kubelet
    kubelet.clean()


def test_a_pod_that_runs_nothing_on_its_mig_device_keeps_it(guest, node, kubelet):
    node.configure(mig('["3g"]'))
    node.apply()
    [instance] = node.gpud("show gpus --gpus 0")["gpus"][0]["instances"]
    kubelet.start()
    kubelet.offer(RESOURCE, [f"{instance['devices'][0]['uuid']}::0"])
    kubelet.add_pod("ml", "train", RESOURCE)
    pids = kubelet.pod_pids()

    guest.nvml.clear_mutations()
    node.configure(mig('["7g"]') + '[[unit]]\nname = "containerd"\nstate = "stopped"')
    blocked = node.gpud("plan --allow kill,containers,restart")["blocked"]
    reasons = {each["resource"]: each["reason"] for each in blocked}
    assert f"is held by {POD}" in reasons["mig[0]"]
    assert f"{POD} would lose containerd.service" in reasons["unit[containerd.service]"]

    # The pod outlives kubelet, and then nothing can tell what it holds.
    node.configure(mig('["7g"]'))
    guest.run("systemctl stop kubelet")
    [blocked] = node.apply("kill,containers", status=1)["blocked"]
    assert "kubelet is not running" in blocked["reason"]
    assert (guest.nvml.mutations(), kubelet.pod_pids()) == ([], pids)

    kubelet.end_containers()
    assert node.apply()["converged"]
