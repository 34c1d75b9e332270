"""A real kubelet on the guest's containerd, alone: its pods are files, and it has no API server."""

import asyncio
import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import rattler

from .cache import cached
from .debian import debian_root
from .tools import LAB

PACKAGE = "kubernetes-node=1.34"
ROOT_DIR = "/srv/kubelet"
IMAGE = "lab.invalid/busybox:1"
_FOLDER = "/run/lab-kubelet"
_PIECE = 1 << 17

_CONTAINERD = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "staticPodPath": f"{_FOLDER}/pods",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "systemd",
    "enableServer": False,
    "readOnlyPort": 0,
    "healthzPort": 0,
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    "nodeStatusUpdateFrequency": "1h",
    "imageGCHighThresholdPercent": 100,
}
_UNIT = f"""\
[Service]
# Collecting garbage is slow under emulation, and the guest has the memory.
Environment=GOGC=800
ExecStart=/usr/local/bin/kubelet --config {_FOLDER}/config.json --root-dir {ROOT_DIR} \
 --housekeeping-interval 1h
"""


def kubelet_program() -> Path:
    async def fetch(folder: Path) -> None:
        client = rattler.Client.from_config(rattler.Config.from_toml('tls-root-certs = "system"'))
        gateway = rattler.Gateway(cache_dir=folder / "scratch/index", client=client)
        [found] = await gateway.query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
        await rattler.install(
            [max(found, key=lambda record: record.version)],
            folder / "scratch/prefix",
            cache_dir=folder / "scratch/packages",
            client=client,
            show_progress=False,
        )
        shutil.copy(folder / "scratch/prefix/bin/kubelet", folder)
        shutil.rmtree(folder / "scratch")

    folder = cached("kubelet", [PACKAGE.encode()], lambda draft: asyncio.run(fetch(draft)))
    return folder / "kubelet"


def _tar(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def _image(busybox: bytes) -> bytes:
    """As `docker save` writes one. It only sleeps, so it serves as the pods' sandbox too."""
    layer = _tar({"busybox": busybox})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/busybox", "sleep", "100000"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    return _tar(
        {
            "layer.tar": layer,
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
    )


class Kubelet:
    def __init__(self, guest):
        self.guest = guest

    def start(self):
        guest = self.guest
        self._install()
        busybox = debian_root(guest.release) / "bin/busybox"
        guest.write(f"{_FOLDER}/image.tar", _image(busybox.read_bytes()))
        guest.write(f"{_FOLDER}/config.json", json.dumps(_KUBELET))
        guest.write(f"{_FOLDER}/plugin.py", (LAB / "device_plugin.py").read_bytes())
        guest.write("/run/systemd/system/kubelet.service", _UNIT)
        guest.run(f"mkdir -p {_FOLDER}/pods; cp /etc/containerd/config.toml {_FOLDER}/")
        guest.write("/etc/containerd/config.toml", _CONTAINERD)
        guest.run(
            f"systemctl restart containerd && ctr -n k8s.io images import {_FOLDER}/image.tar"
            " && systemctl start kubelet",
            timeout=300,
        )

    def _install(self):
        """In pieces, as the agent is slow to take one long message."""
        program = kubelet_program().read_bytes()
        for start in range(0, len(program), _PIECE):
            self.guest.write(f"{_FOLDER}/pieces/{start:09}", program[start : start + _PIECE])
        self.guest.run(
            f"cat {_FOLDER}/pieces/* | install /dev/stdin /usr/local/bin/kubelet"
            f" && rm -r {_FOLDER}/pieces"
        )

    def offer(self, resource, ids):
        """Returns once kubelet knows the devices, as it rejects a pod that comes too early."""
        self.guest.run(
            "systemd-run --unit device-plugin --collect"
            f" /opt/gpud/bin/python {_FOLDER}/plugin.py {resource} {' '.join(ids)}"
        )
        records = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
        self.guest.wait_for(f"grep -q {ids[0]} {records}", 300)

    def add_pod(self, namespace, name, resource):
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {
                "hostNetwork": True,
                "terminationGracePeriodSeconds": 1,
                "containers": [
                    {"name": "main", "image": IMAGE, "resources": {"limits": {resource: 1}}}
                ],
            },
        }
        self.guest.write(f"{_FOLDER}/{name}.json", json.dumps(pod))
        self.guest.run(f"mv {_FOLDER}/{name}.json {_FOLDER}/pods")
        self.guest.wait_for(lambda: len(self.pod_pids()) == 2, 300)

    def end_containers(self):
        """Without kubelet, which leaves the pod's cgroup, its logs and its records behind."""
        self.guest.run("ctr -n k8s.io tasks ls -q | xargs -n 1 ctr -n k8s.io tasks kill -s KILL")
        self.guest.wait_for('test -z "$(ctr -n k8s.io tasks ls -q)"', 120)

    def pod_pids(self):
        return self.guest.run("pgrep -fx '/busybox sleep 100000'", check=False).stdout.split()

    def clean(self):
        self.guest.run(
            "systemctl stop kubelet device-plugin; ctr -n k8s.io tasks ls -q"
            " | xargs -r ctr -n k8s.io tasks rm -f; systemctl stop kubepods.slice containerd;"
            f" cp {_FOLDER}/config.toml /etc/containerd/; rm -rf {_FOLDER} {ROOT_DIR}"
            " /var/lib/kubelet /var/log/pods /run/systemd/system/kubelet.service"
            " /usr/local/bin/kubelet",
            check=False,
            timeout=240,
        )
