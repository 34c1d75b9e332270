"""Real Docker with the systemd cgroup driver. Only NVIDIA's hook is a stand-in."""

import pytest

from .device_nodes import two_gpus_with_nodes
from .node import DEMO, actions

pytestmark = pytest.mark.guests("debian12", "debian13")

HOOK = "/usr/bin/nvidia-container-runtime-hook"
# Like the real one, it makes the nodes of a `gpu:index` in the container, or refuses its start.
HOOK_SCRIPT = r"""#!/bin/bash
[[ $(cat) =~ \"pid\":([0-9]+).*\"bundle\":\"([^\"]+) ]] || exit 1
pid=${BASH_REMATCH[1]} config=$(<"${BASH_REMATCH[2]}/config.json")
[[ $config =~ \"root\":\{\"path\":\"([^\"]+) ]] && dev=/proc/$pid/root${BASH_REMATCH[1]}/dev
[[ $config =~ NVIDIA_VISIBLE_DEVICES=0:([0-9]+) ]] || exit 1
[[ $(/usr/bin/nvidia-smi -L) =~ Device\ +${BASH_REMATCH[1]}:\ \(UUID:\ MIG-.{9}(..) ]] ||
    { echo "device error: unknown device" >&2; exit 1; }
cap=$((3 + 135 * {minor} + 9 * 16#${BASH_REMATCH[1]}))
/bin/mkdir "$dev/nvidia-caps"
/bin/cp -a /dev/nvidia{minor} "$dev"
/bin/cp -a /dev/nvidia-caps/nvidia-cap{$cap,$((cap + 1))} "$dev/nvidia-caps"
"""


def mig(wanted):
    return f"[[mig]]\ngpus = 0\n{wanted}\n"


def inspect(guest):
    """Which container it is, and which run of it."""
    shown = guest.run(
        "docker inspect -f '{{.Id}} {{.State.Running}} {{.State.StartedAt}}' notebook"
    )
    container, running, started = shown.stdout.split()
    assert running == "true"
    return container, started


def inside(guest, command):
    return guest.run(f"docker exec notebook /busybox {command}").stdout


@pytest.fixture(scope="module")
def docker(guest):
    guest.write("/etc/docker/daemon.json", '{"iptables": false, "bridge": "none"}')
    guest.write(HOOK, HOOK_SCRIPT, 0o755)
    try:
        guest.run(
            "systemctl start real-docker && tar -C /bin -c busybox | docker import - busybox",
            timeout=400,
        )
        yield
    finally:
        guest.run(
            "systemctl stop docker.socket real-docker containerd;"
            f" rm -f {HOOK} /etc/docker/daemon.json",
            timeout=240,
        )


@pytest.fixture
def notebook(guest, node, docker):
    with two_gpus_with_nodes(guest):
        node.configure(mig('instances = ["3g"]'))
        node.apply()
        [line, _] = node.gpud("show gres")["gres_conf"]
        minor = line.partition("=/dev/nvidia")[2].partition(",")[0]
        guest.write(HOOK, HOOK_SCRIPT.replace("{minor}", minor), 0o755)
        try:
            guest.run(
                "docker run -d --name notebook --network none --stop-timeout 1"
                " --gpus '\"device=0:0\"' busybox /busybox sleep 100000",
                timeout=240,
            )
            inside(guest, "sh -c 'echo a week of work >/notes'")
            yield
        finally:
            guest.run("docker rm -f notebook", check=False)


def test_mig_off_and_on_again_restarts_the_same_container_only_with_consent(guest, node, notebook):
    first, nodes = inspect(guest), inside(guest, "ls /dev/nvidia-caps")
    guest.nvml.clear_mutations()
    node.configure(mig("enabled = false"))
    [blocked] = node.apply(status=3)["blocked"]
    assert "container notebook (device=0:0)" in blocked["reason"]
    assert (blocked["fix"], guest.nvml.mutations()) == ("apply with --allow containers", [])

    # With MIG off there is no 0:0, so a restart would leave it stopped.
    assert "once there is a 0:0" in " ".join(node.apply("containers")["warnings"])
    assert (guest.nvml.mode(0), inspect(guest)) == ((0, 0), first)

    node.configure(mig('instances = ["7g"]'))
    assert "container notebook" in node.apply(status=3)["blocked"][0]["reason"]
    assert (guest.nvml.mode(0), inspect(guest)) == ((0, 0), first)
    assert actions(node.apply("containers"))[-1] == "restart-container"
    container, started = inspect(guest)
    assert (container, started > first[1]) == (first[0], True)
    assert inside(guest, "cat /notes") == "a week of work\n"
    assert inside(guest, "ls /dev/nvidia-caps") not in ("", nodes)
    assert node.gpud("plan")["converged"]


def test_a_reload_of_systemd_under_such_a_container_needs_consent(guest, node, notebook):
    node.add_demo()
    node.configure(f'[[unit]]\nname = "{DEMO}"\noverride.Unit = {{ Description = "new" }}')
    node.mark_journal()
    [blocked] = node.apply(status=3)["blocked"]
    assert "can take the GPUs from container notebook" in blocked["reason"]
    assert node.reloads() == 0
    node.apply("containers")
    assert node.reloads() == 1
