"""`Driver` on pynvml. Only the worker process imports this."""

from __future__ import annotations

from contextlib import suppress
from ctypes import Structure, byref, c_ubyte, c_uint
from typing import Any

import pynvml

from gpud.host.nvml import errors
from gpud.host.nvml.driver import Handle, Placed
from gpud.host.nvml.errors import NvmlError
from gpud.host.nvml.model import (
    Client,
    ComputeProfile,
    Device,
    Fabric,
    Identity,
    Profile,
    pci_address,
)

_NO_ID = 0xFFFFFFFF
_UNAVAILABLE = errors.NOT_SUPPORTED, errors.FUNCTION_NOT_FOUND
# More than any GPU holds. The driver fills these arrays without being told their length.
_MOST_HANDLES = 64


class _FabricInfo(Structure):
    """nvmlGpuFabricInfo_t. Up to 13.610, pynvml's has an 80-byte UUID, and so never a state."""

    _fields_ = (
        ("cluster_uuid", c_ubyte * 16),
        ("status", c_uint),
        ("clique", c_uint),
        ("state", c_ubyte),
    )


def _call(function: Any, *args: object) -> Any:
    try:
        return function(*args)
    except pynvml.NVMLError as error:
        raise NvmlError(error.value, str(error)) from None


def _call_if_available(function: Any, *args: object) -> Any:
    try:
        return _call(function, *args)
    except NvmlError as error:
        if error.code in _UNAVAILABLE:
            return None
        raise


def _placements(function: Any, struct: Any, owner: Handle, profile_id: int) -> list[Any]:
    array, count = (struct * _MOST_HANDLES)(), c_uint(_MOST_HANDLES)
    try:
        _call(function, owner, profile_id, array, byref(count))
    except NvmlError as error:
        # The profile exists all the same. Passing the error on would hide it and its instances.
        if error.code in (*_UNAVAILABLE, errors.INVALID_ARGUMENT):
            return []
        raise
    return sorted(array[: count.value], key=lambda placement: placement.start)


def _placed(lister: Any, describe: Any, kind: Any, owner: Handle, profile_id: int) -> list[Placed]:
    array, count = (kind * _MOST_HANDLES)(), c_uint(_MOST_HANDLES)
    _call(lister, owner, profile_id, array, byref(count))
    described = [(handle, _call(describe, handle)) for handle in array[: count.value]]
    return [(handle, info.id, info.placement.start) for handle, info in described]


class PynvmlDriver:
    def __init__(self) -> None:
        _call(pynvml.nvmlInit)

    def close(self) -> None:
        _call(pynvml.nvmlShutdown)

    def count(self) -> int:
        return int(_call(pynvml.nvmlDeviceGetCount))

    def gpu(self, number: int) -> Handle:
        return _call(pynvml.nvmlDeviceGetHandleByIndex, number)

    def gpu_at(self, pci: str) -> Handle:
        return _call(pynvml.nvmlDeviceGetHandleByPciBusId, pci)

    def identity(self, gpu: Handle) -> Identity:
        pci = _call(pynvml.nvmlDeviceGetPciInfo, gpu)
        return Identity(
            uuid=_call(pynvml.nvmlDeviceGetUUID, gpu),
            name=_call(pynvml.nvmlDeviceGetName, gpu),
            pci=pci_address(pci.domain, pci.bus, pci.device),
            device_id=pci.pciDeviceId >> 16,
            minor=_call(pynvml.nvmlDeviceGetMinorNumber, gpu),
            architecture=_call_if_available(pynvml.nvmlDeviceGetArchitecture, gpu) or 0,
        )

    def memory_mib(self, gpu: Handle) -> int:
        return int(_call(pynvml.nvmlDeviceGetMemoryInfo, gpu).total) >> 20

    def mig_mode(self, gpu: Handle) -> tuple[bool, bool]:
        current, pending = _call(pynvml.nvmlDeviceGetMigMode, gpu)
        return bool(current), bool(pending)

    def set_mig_mode(self, gpu: Handle, enabled: bool) -> int:
        return int(_call(pynvml.nvmlDeviceSetMigMode, gpu, int(enabled)))

    def profile(self, gpu: Handle, enum: int) -> Profile:
        query = pynvml.nvmlDeviceGetGpuInstanceProfileInfo
        # Version 1 has no name, but old drivers have it and it answers while MIG is off.
        info = _call_if_available(query, gpu, enum, 2) or _call(query, gpu, enum, 1)
        placements = _placements(
            pynvml.nvmlDeviceGetGpuInstancePossiblePlacements,
            pynvml.c_nvmlGpuInstancePlacement_t,
            gpu,
            info.id,
        )
        return Profile(
            name=getattr(info, "name", ""),
            id=info.id,
            slices=info.sliceCount,
            memory_mib=info.memorySizeMB,
            most=info.instanceCount,
            size=placements[0].size if placements else info.sliceCount,
            starts=tuple(placement.start for placement in placements),
        )

    def instances(self, gpu: Handle, profile: Profile) -> list[Placed]:
        return _placed(
            pynvml.nvmlDeviceGetGpuInstances,
            pynvml.nvmlGpuInstanceGetInfo,
            pynvml.c_nvmlGpuInstance_t,
            gpu,
            profile.id,
        )

    def create_instance(self, gpu: Handle, profile: Profile, start: int) -> None:
        placement = pynvml.c_nvmlGpuInstancePlacement_t(start, profile.size)
        _call(pynvml.nvmlDeviceCreateGpuInstanceWithPlacement, gpu, profile.id, byref(placement))

    def destroy_instance(self, instance: Handle) -> None:
        _call(pynvml.nvmlGpuInstanceDestroy, instance)

    def compute_profile(self, instance: Handle, enum: int) -> ComputeProfile:
        query = pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo
        shared = pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
        info = _call_if_available(query, instance, enum, shared, 2) or _call(
            query, instance, enum, shared, 1
        )
        placements = _placements(
            pynvml.nvmlGpuInstanceGetComputeInstancePossiblePlacements,
            pynvml.c_nvmlComputeInstancePlacement_t,
            instance,
            info.id,
        )
        return ComputeProfile(
            id=info.id,
            slices=info.sliceCount,
            sms=info.multiprocessorCount,
            most=info.instanceCount,
            size=placements[0].size if placements else info.sliceCount,
            starts=tuple(placement.start for placement in placements),
        )

    def computes(self, instance: Handle, profile: ComputeProfile) -> list[Placed]:
        return _placed(
            pynvml.nvmlGpuInstanceGetComputeInstances,
            pynvml.nvmlComputeInstanceGetInfo,
            pynvml.c_nvmlComputeInstance_t,
            instance,
            profile.id,
        )

    def create_compute(self, instance: Handle, profile: ComputeProfile, start: int) -> None:
        if len(profile.starts) < 2:
            _call(pynvml.nvmlGpuInstanceCreateComputeInstance, instance, profile.id)
            return
        placement = pynvml.c_nvmlComputeInstancePlacement_t(start, profile.size)
        create = pynvml.nvmlGpuInstanceCreateComputeInstanceWithPlacement
        _call(create, instance, profile.id, byref(placement))

    def destroy_compute(self, compute: Handle) -> None:
        _call(pynvml.nvmlComputeInstanceDestroy, compute)

    def devices(self, gpu: Handle) -> list[Device]:
        found = []
        for number in range(_call(pynvml.nvmlDeviceGetMaxMigDeviceCount, gpu)):
            try:
                device = _call(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, number)
            except NvmlError as error:
                if error.code in (errors.NOT_FOUND, errors.INVALID_ARGUMENT):
                    continue
                raise
            found.append(
                Device(
                    number,
                    _call(pynvml.nvmlDeviceGetUUID, device),
                    _call(pynvml.nvmlDeviceGetGpuInstanceId, device),
                    _call(pynvml.nvmlDeviceGetComputeInstanceId, device),
                )
            )
        return found

    def fabric(self, gpu: Handle) -> Fabric | None:
        # Version 2 of the newer call came with driver 550; later versions need later drivers.
        newer = getattr(pynvml, "c_nvmlGpuFabricInfo_v2_t", pynvml.c_nvmlGpuFabricInfoV_t)
        for function, info in (
            (pynvml.nvmlDeviceGetGpuFabricInfoV, newer()),
            (pynvml.nvmlDeviceGetGpuFabricInfo, _FabricInfo()),
        ):
            with suppress(NvmlError):
                _call(function, gpu, byref(info))
                if info.state != pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
                    return Fabric(info.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED, info.status)
        return None

    def clients(self, gpu: Handle) -> list[Client]:
        listed = [
            *_call(pynvml.nvmlDeviceGetComputeRunningProcesses, gpu),
            *(_call_if_available(pynvml.nvmlDeviceGetGraphicsRunningProcesses, gpu) or ()),
            *(_call_if_available(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, gpu) or ()),
        ]
        return [
            Client(
                process.pid,
                None if process.gpuInstanceId == _NO_ID else process.gpuInstanceId,
                None if process.computeInstanceId == _NO_ID else process.computeInstanceId,
            )
            for process in listed
        ]
