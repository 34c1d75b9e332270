"""What the stand-in driver lacks and Slurm and containers need: device nodes."""

from contextlib import contextmanager

from gpud.sim.driver import cap_minor
from tests.nvml.state import FABRIC_NOT_SUPPORTED

GPUS = 2
_TMPFILES = "/etc/tmpfiles.d/nvidia.conf"


def make_device_nodes(guest):
    """Now and at every boot. Each instance's first compute has its nodes from the start."""
    caps = [cap_minor(gpu, gi, ci) for gpu in range(8) for gi in range(15) for ci in (-1, 0)]
    lines = [
        *(f"c /dev/nvidia{minor} 666 - - - 195:{minor}" for minor in range(8)),
        *(f"c /dev/nvidia-caps/nvidia-cap{minor} 444 - - - 234:{minor}" for minor in caps),
    ]
    guest.write(_TMPFILES, "".join(f"{line}\n" for line in lines))
    guest.run(f"systemd-tmpfiles --create {_TMPFILES}")


@contextmanager
def two_gpus_with_nodes(guest):
    """On a board without NVSwitches, so that no Fabric Manager is needed."""
    guest.reset_gpus(["H200-141GB"] * GPUS)
    guest.load_driver(switches=0)
    for gpu in range(GPUS):
        guest.nvml.set_fabric(gpu, FABRIC_NOT_SUPPORTED)
    make_device_nodes(guest)
    try:
        yield
    finally:
        guest.run(f"rm -rf {_TMPFILES} /dev/nvidia[0-7] /dev/nvidia-caps")
        guest.load_driver()
