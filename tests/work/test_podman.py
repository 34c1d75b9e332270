"""What Podman's records say of a container's GPUs."""

import pytest

from gpud.system.containers.engines import parse_container


def parsed(options, command="sleep 1d", env=(), nodes=(), hook=False):
    created = options and ["podman", "run", "-d", *options.split(), "image", *command.split()]
    shown = {
        "Id": "1",
        "Name": "x",
        "State": {"Running": True, "Pid": 7},
        "OCIRuntime": "crun",
        "HostConfig": {"Runtime": "oci", "Devices": [{"PathOnHost": each} for each in nodes]},
        "Config": {"CreateCommand": created, "Cmd": command.split(), "Env": env},
    }
    return parse_container("podman", shown, hook_for_all=hook)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("--gpus all", ("all",)),
        ("--gpus=0:1", ("0:1",)),
        ("--gpus 0,1 --gpus=MIG-4f", ("0", "1", "MIG-4f")),
        ("--device nvidia.com/gpu=0 --gpus gpu1", ("0", "1")),
        ("--device=nvidia.com/gpu=0,nvidia.com/gpu=1:0", ("0", "1:0")),
    ],
)
def test_each_request_is_a_cdi_name(options, names):
    container = parsed(options, nodes=["/dev/nvidia0", "/dev/nvidiactl"])
    assert (container.asks_for, container.by_cdi, container.hooked) == (names, {*names}, False)


def test_the_containers_own_arguments_are_no_request():
    assert parsed("--rm", "train.py --gpus 8 --note nvidia.com/gpu=1").asks_for == ()


def test_without_a_command_line_its_device_nodes_count():
    assert parsed(None, nodes=["/dev/nvidia3", "/dev/nvidiactl"]).asks_for == ("/dev/nvidia3",)


def test_the_hook_still_counts_beside_an_option_that_podman_4_ignores():
    container = parsed("--gpus 0", env=["NVIDIA_VISIBLE_DEVICES=all"], hook=True)
    assert (container.asks_for, container.hooked) == (("0", "all"), True)
