"""Prints, as JSON, what pynvml says of every GPU. It shares nothing with gpud's own survey."""

import json
import os
import subprocess
import sys

import pynvml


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
        yield {
            "cpus": sum(word.bit_count() for word in pynvml.nvmlDeviceGetCpuAffinity(gpu, 64)),
            "mig_devices": list(_mig_devices(gpu)),
        }


def report(nvml):
    """Run this file on a stand-in's GPUs."""
    command = [sys.executable, "-m", __name__]
    return json.loads(subprocess.check_output(command, env=os.environ | nvml.env))


if __name__ == "__main__":
    json.dump(list(_gpus()), sys.stdout)
