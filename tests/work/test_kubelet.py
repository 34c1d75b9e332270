"""Reading kubelet: over real gRPC from a stand-in server, and on the simulated node."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from gpud.guards.kubernetes import kubelet as reader
from gpud.guards.kubernetes.kubelet import Grant, read_grants, read_kubernetes, read_pods
from gpud.host.errors import HostError
from gpud.host.local import LocalHost
from gpud.sim import kubelet
from gpud.sim.kubelet import encode_field as field
from gpud.sim.workloads import SimPod
from tests.support import scenes
from tests.work.nodes import join_kubernetes, laid_out

# Takes kubelet's flag, and answers with what comes on its input.
SERVER = """
import sys, time, grpc
from concurrent.futures import ThreadPoolExecutor
answer = sys.stdin.buffer.read()
def listing(request, context):
    if answer == b"hang":
        time.sleep(60)
    if answer == b"busy":
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
    return answer
methods = {"List": grpc.unary_unary_rpc_method_handler(listing)}
handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
server = grpc.server(ThreadPoolExecutor(1), [handler])
server.add_insecure_port("unix:pod-resources/kubelet.sock")
server.start()
print(flush=True)
server.wait_for_termination()
"""


@pytest.fixture
def root_dir(tmp_path):
    """Too long for a socket's address, and no good in a URL."""
    folder = tmp_path / ("a %2?" * 22)
    (folder / "pod-resources").mkdir(parents=True)
    return folder


@contextmanager
def serving(answer, folder, flag=None):
    command = [sys.executable, "-c", SERVER, f"--root-dir={flag or folder}"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe) as server:
        try:
            server.stdin.write(answer)
            server.stdin.close()
            assert server.stdout.readline()
            host = LocalHost()
            yield lambda: read_grants(host, host.process(server.pid), {})
        finally:
            server.kill()


def test_a_real_answer_is_read_in_a_child_so_gpud_never_loads_grpc(root_dir):
    pods = [
        SimPod("1", "ml/train", "nvidia.com/gpu", ["GPU-a", "GPU-b::1"], [], 0),
        SimPod("2", "kube-system/dns", "", [], [], 0),
        SimPod("3", "ml/serve", "gpu.nvidia.com", ["gpu-3"], [], 0),
    ]
    cdi_name_only = field(5, field(4, field(1, field(1, "k8s.gpu.nvidia.com/claim=1-gpu-2"))))
    older = field(1, field(1, "old") + field(2, "ml") + field(3, cdi_name_only))
    number_in_a_future_field = b"\x78\x05"
    with serving(kubelet.encode_pods(pods) + older + number_in_a_future_field, root_dir) as read:
        assert read() == [
            Grant("ml/train", "nvidia.com/gpu", "GPU-a"),
            Grant("ml/train", "nvidia.com/gpu", "GPU-b::1"),
            Grant("ml/serve", "gpu.nvidia.com", "gpu-3"),
            Grant("ml/old", "gpu.nvidia.com", ""),
        ]
    assert "grpc" not in sys.modules


def test_a_relative_root_dir_starts_from_kubelets_working_folder(root_dir):
    with serving(b"", root_dir, flag=f"../{root_dir.name}/") as read:
        assert read() == []


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (b"busy", "rejected by rate limit"),
        (b"hang", "Deadline Exceeded"),
        (b"\x0a\x7fcut short", "its answer cannot be read"),
        (b"\x08\x01", "its answer cannot be read"),
        (field(1, field(1, b"\xff")), "its answer cannot be read"),
    ],
)
def test_a_bad_answer_is_an_error_and_never_an_empty_list(root_dir, monkeypatch, answer, why):
    if answer == b"hang":
        monkeypatch.setattr(reader, "_DEADLINE", 0.2)
    with serving(answer, root_dir) as read, pytest.raises(HostError, match=why) as caught:
        read()
    assert f"{root_dir}/pod-resources/kubelet.sock" in caught.value.reason


def test_a_missing_socket_is_an_error(root_dir):
    missing = pytest.raises(HostError, match="No such file")
    with serving(b"", root_dir, flag=root_dir / "other") as read, missing:
        read()


def grants(node):
    return read_pods(node.host, read_kubernetes(node.host).kubelets)


@pytest.fixture
def node():
    node = laid_out(None)
    join_kubernetes(node)
    return node


@pytest.mark.parametrize(
    "flags",
    [
        ["--root-dir=/raid/kubelet"],
        ["--root-dir", "/raid/kubelet/", "--v=2"],
        ["--root_dir=/raid/kubelet"],
        ["--root-dir=/srv/old", "--cgroup-root-dir=/x", "--root-dir=/raid/kubelet"],
    ],
)
def test_a_moved_root_dir_is_followed(node, flags):
    node.state.kubelet.root_dir, node.state.kubelet.arguments = "/raid/kubelet", flags
    scenes.run_pod(node.machine, "ml/train", ["GPU-a"])
    assert grants(node) == [Grant("ml/train", "nvidia.com/gpu", "GPU-a")]


@pytest.mark.parametrize("gap", ["init container", "no API server"])
def test_kubelets_records_supply_running_pods_that_its_list_leaves_out(node, gap):
    kubelet.end_pod(node.state, scenes.run_pod(node.machine, "ml/ended", ["GPU-b"]))
    pod = scenes.run_pod(node.machine, "ml/train", ["GPU-a"])
    pod.in_init_container = gap == "init container"
    node.state.kubelet.knows_its_pods = gap != "no API server"
    assert grants(node) == [Grant("ml/train", "nvidia.com/gpu", "GPU-a")]

    node.state.files = {path: f for path, f in node.state.files.items() if pod.uid not in path}
    assert [grant.pod for grant in grants(node)] == [f"with UID {pod.uid}"]


def test_a_claim_that_kubelet_does_not_list_is_found_without_its_device(node):
    node.state.kubelet.lists_claims = False
    scenes.run_pod(node.machine, "kube-system/dns", [])
    scenes.run_pod(node.machine, "ml/serve", ["gpu-1"], scenes.DRA_DRIVER)
    assert grants(node) == [Grant("ml/serve", "gpu.nvidia.com", "")]


@pytest.mark.parametrize(
    "records",
    ["{", "[]", '{"Data": {}}', '{"Data": {"PodDeviceEntries": [{"DeviceIDs": ["GPU-a"]}]}}'],
)
def test_records_that_cannot_be_understood_are_an_error(node, records):
    scenes.run_pod(node.machine, "kube-system/dns", [])
    assert grants(node) == []
    node.state.kubelet.records = records
    with pytest.raises(HostError, match="kubelet_internal_checkpoint is damaged"):
        grants(node)


def test_a_users_program_called_kubelet_is_not_asked():
    node = laid_out(None)
    node.machine.spawn("kubelet", "alice")
    assert grants(node) == []
