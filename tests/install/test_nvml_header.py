"""The stand-in NVML library against NVIDIA's own nvml.h, which comes from the package index."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.nvml import fake
from tests.nvml.header import mismatches, prototypes

SOURCES = Path(fake.__file__).parent / "src"
PACKAGES = {12: "nvidia-nvml-dev-cu12==12.9.79", 13: "nvidia-nvml-dev==13.5.79"}


@pytest.fixture(scope="module", params=PACKAGES)
def header(request, tmp_path_factory):
    """Its path and its major version."""
    folder = tmp_path_factory.mktemp("nvml-dev")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
    subprocess.run([*install, PACKAGES[request.param]], check=True)
    [path] = folder.rglob("nvml.h")
    return path, request.param


def test_the_stand_in_agrees_with_the_header(header, tmp_path):
    assert mismatches(SOURCES, *header, tmp_path) == []


def test_every_function_that_the_library_exports_is_compared(nvml_library, tmp_path):
    command = ["nm", "-D", "--defined-only", nvml_library / "libnvidia-ml.so.1"]
    exported = re.findall(r" T (\w+)", subprocess.check_output(command, text=True))
    assert "nvmlInit_v2" in exported
    assert sorted(exported) == sorted(prototypes(SOURCES, tmp_path))


@pytest.mark.parametrize(
    ("file", "right", "wrong", "named"),
    [
        ("device.c", "unsigned *minor", "unsigned long *minor", "nvmlDeviceGetMinorNumber"),
        ("device.c", "nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v9", "GetPciInfo_v9"),
        ("scheduler.c", "UNUSED unsigned clock, ", "", "nvmlDeviceGetApplicationsClock"),
        ("abi.h", "char bus_id[32]", "char bus_id[36]", "size of PciInfo"),
        ("abi.h", "gi_slices, ci_slices", "ci_slices, gi_slices", "DeviceAttributes.gi_slices"),
        ("abi.h", "unsigned pid;", "unsigned pid, spare;", "ProcessInfo.spare"),
        ("abi.h", "IN_USE = 19", "IN_USE = 20", "NVML_ERROR_IN_USE"),
        ("state.h", "HOPPER = 9", "HOPPER = 8", "NVML_DEVICE_ARCH_HOPPER"),
    ],
)
def test_a_planted_mismatch_is_named(header, tmp_path, file, right, wrong, named):
    sources = shutil.copytree(SOURCES, tmp_path / "src")
    (sources / file).write_text((SOURCES / file).read_text().replace(right, wrong))
    assert named in "\n".join(mismatches(sources, *header, tmp_path))
