"""Prints, as JSON, what pynvml says of every GPU. It shares nothing with gpud's own survey."""

import ctypes
import json
import os
import subprocess
import sys

import pynvml


class _FabricV3(ctypes.Structure):
    """The oldest pynvml that gpud allows lacks this version, the first with a health summary."""

    _fields_ = (
        ("version", ctypes.c_uint),
        ("cluster_uuid", ctypes.c_ubyte * 16),
        ("status", ctypes.c_uint),
        ("clique", ctypes.c_uint),
        ("state", ctypes.c_ubyte),
        ("health_mask", ctypes.c_uint),
        ("health_summary", ctypes.c_ubyte),
    )


def _fabric(gpu):
    """In nvidia-smi's words."""
    info = _FabricV3(version=ctypes.sizeof(_FabricV3) | 3 << 24)
    try:
        pynvml.nvmlDeviceGetGpuFabricInfoV(gpu, ctypes.byref(info))
    except pynvml.NVMLError_NotSupported:
        return {"fabric": "N/A N/A", "health": "N/A"}
    state = ("N/A", "Not Started", "In Progress", "Completed")[info.state]
    return {
        "fabric": f"{state} {info.status or 'Success'}",
        "health": ("N/A", "Healthy", "Unhealthy")[info.health_summary],
    }


def _mig_devices(gpu):
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        try:
            device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)
        except pynvml.NVMLError_NotFound:
            continue
        attributes = pynvml.nvmlDeviceGetAttributes(device)
        yield {
            "name": pynvml.nvmlDeviceGetName(device),
            "instance_id": pynvml.nvmlDeviceGetGpuInstanceId(device),
            "compute_id": pynvml.nvmlDeviceGetComputeInstanceId(device),
            "slices": [attributes.computeInstanceSliceCount, attributes.gpuInstanceSliceCount],
            "sms": attributes.multiprocessorCount,
            "memory_mib": attributes.memorySizeMB,
        }


def _gpus():
    pynvml.nvmlInit()
    for index in range(pynvml.nvmlDeviceGetCount()):
        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
        pci = pynvml.nvmlDeviceGetPciInfo(gpu)
        yield {
            "name": pynvml.nvmlDeviceGetName(gpu),
            "device_id": f"{pci.pciDeviceId:08X}",
            "subsystem_id": f"{pci.pciSubSystemId:08X}",
            "bus_id": pci.busId,
            "minor": pynvml.nvmlDeviceGetMinorNumber(gpu),
            "memory_mib": pynvml.nvmlDeviceGetMemoryInfo(gpu).total >> 20,
            **_fabric(gpu),
            "cpus": sum(word.bit_count() for word in pynvml.nvmlDeviceGetCpuAffinity(gpu, 64)),
            "mig_devices": list(_mig_devices(gpu)),
        }


def report(nvml):
    """Run this file on a stand-in's GPUs."""
    command = [sys.executable, "-m", __name__]
    return json.loads(subprocess.check_output(command, env=os.environ | nvml.env))


if __name__ == "__main__":
    json.dump(list(_gpus()), sys.stdout)
