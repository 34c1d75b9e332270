"""The simulated /proc and /sys."""

from __future__ import annotations

from gpud.sim.state import NodeState


def virtual_files(state: NodeState) -> dict[str, str]:
    found = {
        "/proc/sys/kernel/random/boot_id": f"boot-{state.boots}\n",
        "/proc/modules": "".join(f"{name} 16384 0 - Live 0x0\n" for name in state.modules),
    }
    if state.driver_fault in ("unloaded", "missing"):
        return found
    found["/sys/module/nvidia/version"] = f"{state.driver}\n"
    found["/proc/driver/nvidia-caps/mig-minors"] = "config 1\nmonitor 2\n"
    for gpu in state.gpus:
        found[f"/proc/driver/nvidia/gpus/{gpu.pci}/information"] = f"Device Minor: \t {gpu.minor}\n"
    for switch in range(state.nvswitches):
        found[f"/proc/driver/nvidia-nvswitch/devices/0000:{5 + switch:02x}:00.0/information"] = ""
    return found
