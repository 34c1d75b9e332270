"""Changing GPUs and services under pods, none of which has a process on its GPU."""

import json

import pytest

from gpud.cli.main import main
from gpud.host.local import LocalHost
from gpud.sim import dgx_os, kubelet
from gpud.sim.driver import mig_devices
from gpud.sim.folder import Folder
from gpud.sim.units import FABRIC_MANAGER
from tests.support import scenes
from tests.support.node import A100, H200, Node, mig, only_blocker
from tests.work.nodes import join_kubernetes, laid_out, reasons

EVERYTHING = ["restart", "packages", "kill", "drain", "containers"]
TWO = "3g.71gb@0 3g.71gb@4"
ONE = mig('["7g"]')
HALF_SPLIT = mig('["3g.71gb", "1g.18gb"]')
SECOND_ON = mig('["7g"]', gpus=1)
FABRIC = "[fabricmanager]\nconfig = { LOG_LEVEL = 2 }\n"


def in_cluster(layout=TWO, **options):
    node = laid_out(layout, **options)
    join_kubernetes(node)
    return node


def device_at(node, start, gpu=0):
    return next(d.uuid for d, instance, _ in mig_devices(node.gpus[gpu]) if instance.start == start)


def train(node, *devices, resource="nvidia.com/gpu"):
    return scenes.run_pod(node.machine, "ml/train", devices, resource)


def refusal(node, body):
    """No consent helps, and nothing is touched."""
    node.forget_changes()
    blocker = only_blocker(node.apply(body, allow=EVERYTHING).remaining)
    assert node.changes() == []
    return blocker


@pytest.mark.parametrize("suffix", ["", "::0", "::12"])
@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "nvidia.com/mig-3g.71gb", "x.org/half"])
def test_a_pods_mig_device_is_busy_until_the_pod_ends(resource, suffix):
    node = in_cluster()
    pod = train(node, device_at(node, 4) + suffix, resource=resource)
    blocker = refusal(node, ONE)
    assert "3g.71gb at slots 4-7 is held by pod ml/train" in blocker.reason
    assert "wait for those pods" in blocker.fix
    assert "ml/train" in refusal(node, mig(None)).reason
    node.converge(SECOND_ON)
    kubelet.end_pod(node.state, pod)
    node.converge(ONE)


@pytest.mark.parametrize("model", [H200, A100])
def test_a_pods_whole_gpu_keeps_its_mode_and_is_not_reset(model):
    node = in_cluster(None, model=model)
    train(node, node.gpus[1].uuid)
    assert refusal(node, SECOND_ON).reason.endswith("GPU 1 is held by pod ml/train")
    node.converge(ONE)


@pytest.mark.parametrize("start", [0, 4])
def test_the_search_spares_a_pods_instance(start):
    node = in_cluster()
    train(node, device_at(node, start))
    held = node.instance(start)
    node.converge(HALF_SPLIT)
    assert held in node.gpus[0].instances


def test_one_compute_instance_is_spared_while_its_neighbour_changes():
    node = in_cluster("3g.71gb@4:1@0,1@1,1@2")
    device, _, compute = mig_devices(node.gpus[0])[0]
    train(node, device.uuid)
    node.converge(mig('[{ profile = "3g.71gb", compute = [1, 1] }]'))
    assert compute in node.instance(4).computes


def test_a_pods_process_is_not_killed():
    node = in_cluster()
    train(node, device_at(node, 0))
    node.run_job(0)
    assert "pod ml/train" in refusal(node, ONE).reason
    assert "kill" not in only_blocker(node.plan(ONE)).fix


def test_a_pod_that_starts_while_the_plan_waits_is_spared():
    node = in_cluster()
    shown = node.plan(ONE)
    train(node, device_at(node, 0))
    assert "pod ml/train" in only_blocker(node.apply(ONE, approved=shown).remaining).reason
    assert node.layout() == TWO


@pytest.mark.parametrize(
    ("resource", "device"),
    [
        ("nvidia.com/gpu", "nvidia1"),
        ("nvidia.com/gpu.shared", "1"),
        ("nvidia.com/mig-1g.18gb", "MIG-00000000-0000-0000-0000-000000000000"),
        ("volcano.sh/vgpu-number", "GPU-00000000-0000-0000-0000-000000000000-3"),
        ("gpu.nvidia.com", "gpu-vfio-0"),
        ("gpu.nvidia.com", "gpu-17"),
    ],
)
def test_a_gpu_that_cannot_be_identified_could_be_any(resource, device):
    node = in_cluster("3g.71gb@0")
    train(node, device, resource=resource)
    for body in (ONE, SECOND_ON):
        assert f"ml/train (gpud cannot tell which GPU {device} is on)" in refusal(node, body).reason
    node.converge(HALF_SPLIT)


@pytest.mark.parametrize(
    ("resource", "device"),
    [("nvidia.com/hostdev", "0000:e1:00.0"), ("rdma/hca", "0"), ("dra.net", "gpu-0")],
)
def test_other_devices_hold_no_gpu(resource, device):
    node = in_cluster()
    train(node, device, resource=resource)
    node.converge(ONE + SECOND_ON)


def test_a_claim_holds_the_gpu_of_that_minor_and_the_one_of_that_index():
    node = Node(*[H200] * 3)
    for gpu, minor in zip(node.gpus, (1, 0, 2), strict=True):
        gpu.minor = minor
    join_kubernetes(node)
    train(node, "gpu-1", resource=scenes.DRA_DRIVER)
    assert [*reasons(node.plan(mig('["7g"]', gpus='"all"')))] == ["mig[0]", "mig[1]"]


def test_a_claim_that_kubelet_does_not_list_could_be_on_any_gpu():
    node = in_cluster()
    node.state.kubelet.lists_claims = False
    train(node, "gpu-5-mig-3g71gb-9-0", resource=scenes.DRA_DRIVER)
    assert "cannot tell which GPU its claim is on" in refusal(node, SECOND_ON).reason


@pytest.mark.parametrize("fault", ["silent", "elsewhere", "stopped"])
def test_unknown_pods_block_all_but_additions(fault):
    node = in_cluster("3g.71gb@0")
    dgx_os.add_service(node.machine, "demo.service")
    scenes.run_pod(node.machine, "kube-system/dns", [])
    if fault == "silent":
        node.state.kubelet.answers = False
    elif fault == "elsewhere":
        node.state.kubelet.root_dir = "/not/on/its/command/line"
    else:
        node.systemctl("stop", kubelet.UNIT)
    for body in (ONE, SECOND_ON, '[[unit]]\nname = "containerd"\nstate = "stopped"'):
        blocker = refusal(node, body)
        assert "the pods' devices are unknown: kubelet" in blocker.reason
        assert blocker.failed
    node.converge(HALF_SPLIT + '[[unit]]\nname = "demo"\nstate = "stopped"', allow=["restart"])


def test_what_kubernetes_left_behind_blocks_nothing():
    node = in_cluster()
    kubelet.end_pod(node.state, train(node, device_at(node, 0)))
    node.systemctl("stop", kubelet.UNIT)
    assert node.plan(ONE).warnings == ()
    node.converge(ONE)


def test_kubelet_is_asked_once_a_plan_and_only_when_something_would_change(monkeypatch):
    node, calls = in_cluster(), []
    call = node.host.call_grpc
    monkeypatch.setattr(node.host, "call_grpc", lambda *args: calls.append(args) or call(*args))
    assert node.plan(mig("{ 3g = 2 }")).converged
    assert calls == []
    node.plan(ONE + SECOND_ON)
    assert len(calls) == 1


def test_a_node_without_kubelet_starts_no_child_and_is_not_warned(monkeypatch):
    node = laid_out(TWO)
    monkeypatch.setattr(node.host, "isolated", lambda subject, *_: pytest.fail(subject))
    assert node.plan(ONE).warnings == ()
    node.converge(ONE)


def test_a_mig_change_warns_that_the_device_plugin_must_restart():
    node = in_cluster()
    [warning] = node.plan(ONE + SECOND_ON).warnings
    assert "device plugin" in warning


def test_the_operators_mig_manager_blocks_even_an_addition():
    node = in_cluster("3g.71gb@0")
    scenes.run_helper(node.machine, "nvidia-mig-manager")
    for body in (HALF_SPLIT, ONE, SECOND_ON):
        assert "GPU Operator's nvidia-mig-manager" in refusal(node, body).reason
    assert node.plan(mig('["3g.71gb"]')).converged


@pytest.mark.parametrize(
    ("arguments", "variable", "dynamic"),
    [
        ([], "FEATURE_GATES=MPSSupport=false,DynamicMIG=true,", True),
        (["--feature-gates", "DynamicMIG=1"], "", True),
        (["--feature-gates=AllAlpha=True"], "", True),
        ([], "FEATURE_GATES=DynamicMIG=false,MPSSupport=true", False),
        ([], "", False),
    ],
)
def test_the_dra_driver_blocks_mig_only_with_dynamic_mig(arguments, variable, dynamic):
    node = in_cluster()
    scenes.run_helper(node.machine, "gpu-kubelet-plugin", *arguments, variable=variable)
    if dynamic:
        assert "DynamicMIG" in refusal(node, ONE).reason
    else:
        node.converge(ONE)


@pytest.mark.parametrize(
    "body", [FABRIC, '[[unit]]\nname = "base"\nstate = "stopped"'], ids=["restart", "edge"]
)
def test_a_pod_with_a_gpu_keeps_fabric_manager_running(body):
    node = in_cluster(None, nvswitches=4)
    dgx_os.add_service(node.machine, "base.service")
    drop_in = f"/etc/systemd/system/{FABRIC_MANAGER}.d/site.conf"
    node.machine.put_file(drop_in, "[Unit]\nRequires=base.service\n")
    node.systemctl("daemon-reload")
    pod = train(node, node.gpus[1].uuid)
    scenes.run_pod(node.machine, "kube-system/dns", [])
    outcome = node.apply(body, allow=EVERYTHING)
    assert "pod ml/train would lose the NVLink fabric" in only_blocker(outcome.remaining).reason
    assert node.changes("stop", "restart", "reset") == []
    kubelet.end_pod(node.state, pod)
    node.converge(body, allow=EVERYTHING)


def test_a_pod_keeps_its_gpu_from_the_reset_that_a_start_of_fabric_manager_needs():
    node = in_cluster(None, nvswitches=4)
    node.systemctl("stop", FABRIC_MANAGER)
    train(node, node.gpus[1].uuid)
    assert "pod ml/train" in refusal(node, "[fabricmanager]").reason


@pytest.mark.parametrize("name", ["kubelet", "containerd"])
def test_a_pod_with_a_gpu_keeps_kubelet_and_its_runtime_from_a_stop_for_good(name):
    node = in_cluster()
    pod = train(node, device_at(node, 0))
    body = f'[[unit]]\nname = "{name}"\nstate = "stopped"'
    assert f"pod ml/train would lose {name}.service" in refusal(node, body).reason
    kubelet.end_pod(node.state, pod)
    node.converge(body, allow=["restart"])


@pytest.mark.parametrize(
    ("name", "kill_mode", "survives"),
    [("kubelet", "mixed", True), ("containerd", "process", True), ("containerd", "mixed", False)],
)
def test_a_restart_goes_ahead_where_pods_outlive_it(name, kill_mode, survives):
    node = in_cluster()
    drop_in = f"/etc/systemd/system/{name}.service.d/site.conf"
    node.machine.put_file(drop_in, f"[Service]\nKillMode={kill_mode}\n")
    node.systemctl("daemon-reload")
    train(node, device_at(node, 0))
    body = f'[[file]]\npath = "/etc/default/{name}"\ncontent = "A=1"\nrestart = "{name}.service"'
    remaining = node.apply(body, allow=["restart"]).remaining
    assert remaining.converged == survives
    assert kubelet.running_pods(node.state)
    assert survives or "pod ml/train" in only_blocker(remaining).reason


def test_show_gpus_names_the_pod(tmp_path, capsys):
    with Folder(LocalHost(), str(tmp_path), "dgx-h200").open(writable=True) as machine:
        node = Node(state=machine.state)
        join_kubernetes(node)
        train(node, node.gpus[1].uuid)
    options = ["--simulate", "dgx-h200", "--state-dir", str(tmp_path), "--json"]
    assert main(["show", "gpus", *options]) == 0
    users = [gpu["users"] for gpu in json.loads(capsys.readouterr().out)["gpus"]]
    assert users[:3] == [[], [{"pid": None, "label": "pod ml/train"}], []]
