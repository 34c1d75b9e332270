"""The stand-in library, as programs other than gpud see it."""

import os

from tests.nvml.report import report


def test_mig_devices_answer_as_those_of_a_real_h200(nvml):
    nvml.set_layout(0, "2g.35gb@0 1g.18gb@2 1g.18gb@3 3g.71gb@4:2,1")
    gpu = report(nvml)[0]
    assert [tuple(device.values()) for device in gpu["mig_devices"]] == [
        ("NVIDIA H200 MIG 2c.3g.71gb", 2, 0, [2, 3], 32, 71424),
        ("NVIDIA H200 MIG 1c.3g.71gb", 2, 1, [1, 3], 16, 71424),
        ("NVIDIA H200 MIG 2g.35gb", 3, 0, [2, 2], 32, 33280),
        ("NVIDIA H200 MIG 1g.18gb", 9, 0, [1, 1], 16, 16384),
        ("NVIDIA H200 MIG 1g.18gb", 10, 0, [1, 1], 16, 16384),
    ]
    assert gpu["cpus"] == os.cpu_count()
