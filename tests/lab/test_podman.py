"""Real Podman 5, which grants GPUs through CDI. The spec and nvidia-ctk are stand-ins."""

import json

import pytest

from .device_nodes import two_gpus_with_nodes
from .node import actions

pytestmark = pytest.mark.guests("debian13")

SPEC, TOOLKIT = "/etc/cdi/nvidia.json", "/usr/bin/nvidia-ctk"
RUN = "podman run -d --network none --stop-timeout 0"


def spec(**minors):
    def edits(*paths):
        return {"containerEdits": {"deviceNodes": [{"path": path} for path in paths]}}

    devices = [
        {"name": name, **edits(*(f"/dev/nvidia{minor}" for minor in each))}
        for name, each in minors.items()
    ]
    return json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices})


def started(guest, name):
    shown = guest.run(f"podman inspect -f '{{{{.State.Running}}}} {{{{.State.StartedAt}}}}' {name}")
    assert shown.stdout.startswith("true")
    return shown.stdout


@pytest.fixture
def podman(guest, node):
    with two_gpus_with_nodes(guest):
        # Neither GPU has this node, so that only the request itself can tell gpud what is meant.
        guest.write(SPEC, spec(**{"all": [7], "1": [7]}))
        guest.write(TOOLKIT, "#!/bin/sh\n", 0o755)
        try:
            guest.run("tar -C /bin -c busybox | podman import - busybox", timeout=240)
            yield
        finally:
            guest.run(f"podman rm -af; rm -f {SPEC} {TOOLKIT}", timeout=240)


def test_a_container_with_gpus_is_found_and_restarted_only_with_consent(guest, node, podman):
    sleep = "busybox /busybox sh -c '/busybox sleep 100000'"
    guest.run(f"{RUN} --name notebook --gpus all {sleep}", timeout=240)
    guest.run(f"{RUN} --name neighbour --gpus=1 {sleep} --gpus 0", timeout=240)
    before = {name: started(guest, name) for name in ("notebook", "neighbour")}
    node.configure('[[mig]]\ngpus = 0\ninstances = ["7g"]')
    [blocked] = node.apply(status=3)["blocked"]
    assert "container notebook (device=all)" in blocked["reason"]
    assert "neighbour" not in blocked["reason"]

    assert actions(node.apply("containers"))[-1] == "restart-container"
    assert started(guest, "notebook") > before["notebook"]
    assert started(guest, "neighbour") == before["neighbour"]
