"""The stand-in library and the simulator report what real GPUs report."""

import os
import re
import subprocess

import pytest

from gpud.host.nvml.survey import read_gpus
from gpud.sim import boards, dgx_os
from tests.nvml import real as hardware
from tests.nvml.report import report
from tests.support.node import Node, mig

each_board = pytest.mark.parametrize("board", hardware.BOARDS)
# Where instances have to be for the ids in the captures, and how the 3g is split there.
MIG_LAYOUTS = {
    "dgx-h100": ("2g.20gb@0 1g.10gb@2 1g.10gb@3 3g.40gb@4", [3]),
    "dgx-h200": ("2g.35gb@0 1g.18gb@2 1g.18gb@3 3g.71gb@4:1,2", [1, 2]),
}


@pytest.fixture(params=[hardware.Noted, hardware.Captured])
def real(request):
    return request.param()


def assert_agree(gpus, real_gpus, unknown=()):
    """A capture of one GPU stands for every GPU of the board."""
    if len(real_gpus) == 1:
        real_gpus = real_gpus * len(gpus)
    keys = real_gpus[0].keys() - unknown
    assert [{key: gpu[key] for key in keys} for gpu in gpus] == [
        {key: gpu[key] for key in keys} for gpu in real_gpus
    ]


def listed_profiles(listing):
    return re.findall(r"^  MIG (.{11}) Device  \d: \(UUID: MIG-", listing, re.M)


@each_board
def test_the_librarys_gpus(nvml, real, board):
    nvml.replace_gpus(boards.BOARDS[board][0])
    assert_agree(report(nvml), real.gpus(board))


@each_board
def test_the_simulators_gpus(real, board):
    def describe(driver):
        for number in range(driver.count()):
            gpu = driver.gpu(number)
            identity, fabric = driver.identity(gpu), driver.fabric(gpu)
            yield {
                "name": identity.name,
                "device_id": f"{identity.device_id:04X}10DE",
                "bus_id": f"0000{identity.pci.upper()}",
                "minor": identity.minor,
                "memory_mib": driver.memory_mib(gpu),
                "fabric": {None: "N/A N/A", (True, 0): "Completed Success"}[fabric],
            }

    host = Node(state=dgx_os.build(board)).host
    gpus = host.nvml(lambda driver: list(describe(driver)))
    # gpud reads neither, so the simulator's driver has no call for them.
    assert_agree(gpus, real.gpus(board), unknown={"subsystem_id", "health"})


def test_the_simulators_switches(real):
    host = Node(state=dgx_os.build("dgx-a100-80gb")).host
    switches = [
        address
        for address in sorted(host.listdir("/sys/bus/pci/devices"))
        if host.read_text(f"/sys/bus/pci/devices/{address}/class") == "0x068000\n"
    ]
    assert switches == real.a100_switches()


@pytest.mark.parametrize("board", MIG_LAYOUTS)
def test_the_librarys_mig_devices(nvml, real, board):
    nvml.replace_gpus(boards.BOARDS[board][0])
    nvml.set_layout(0, MIG_LAYOUTS[board][0])
    gpu, expected = report(nvml)[0], real.mig_devices(board)
    for device in gpu["mig_devices"]:
        device["profile"] = device["name"].removeprefix(f"{gpu['name']} MIG ")
        compute, instance = re.match(r"(?:(\d)c\.)?(\d)g", device["profile"]).groups()
        assert device["slices"] == [int(compute or instance), int(instance)]
    assert_agree(gpu["mig_devices"], expected)
    listing = subprocess.check_output(["nvidia-smi", "-L"], env=nvml.env, text=True)
    assert listed_profiles(listing) == [f"{each['profile']:11}" for each in expected]


@pytest.mark.parametrize("board", MIG_LAYOUTS)
def test_the_simulators_mig_devices(real, board):
    def split_the_3g(driver):
        gpu = driver.gpu(0)
        [(handle, _, _)] = driver.instances(gpu, driver.profile(gpu, 2))
        [(whole, _, _)] = driver.computes(handle, driver.compute_profile(handle, 2))
        driver.destroy_compute(whole)
        for slices in MIG_LAYOUTS[board][1]:
            profile = driver.compute_profile(handle, slices - 1)
            driver.create_compute(handle, profile, profile.starts[-1])

    node = Node(*boards.BOARDS[board][0])
    node.converge(mig('[{ profile = "3g", start = 4 }, { profile = "2g", start = 0 }, "1g", "1g"]'))
    node.host.nvml(split_the_3g)
    gpu = node.host.nvml(read_gpus)[0]
    by_ids = {
        (instance.id, compute.id): {
            "instance_id": instance.id,
            "compute_id": compute.id,
            "sms": compute.profile.sms,
            "memory_mib": instance.profile.memory_mib,
        }
        for instance in gpu.instances
        for compute in instance.computes
    }
    devices = [by_ids[device.instance_id, device.compute_id] for device in gpu.devices]
    expected = real.mig_devices(board)
    assert_agree(devices, expected, unknown={"profile"})
    listing = node.host.run(["nvidia-smi", "-L"], 1).stdout
    assert listed_profiles(listing) == [f"{each['profile']:11}" for each in expected]


@pytest.mark.parametrize("board", boards.BOARDS)
def test_the_library_and_the_simulator_put_their_gpus_in_the_same_places(nvml, board):
    models = boards.BOARDS[board][0]
    nvml.replace_gpus(models)
    assert [(nvml.bus_id(gpu).lower()[4:], nvml.minor(gpu)) for gpu in range(len(models))] == [
        (gpu.pci, gpu.minor) for gpu in boards.bare(models).gpus
    ]


def test_every_gpu_of_the_library_is_near_every_cpu(nvml):
    assert [gpu["cpus"] for gpu in report(nvml)] == [os.cpu_count()] * 2
