"""What the stand-in driver lacks and Slurm and containers need: device nodes, and their table."""

from contextlib import contextmanager

from gpud.sim.driver import cap_minor, mig_minors

GPUS = 2


@contextmanager
def two_gpus_with_nodes(guest):
    """Each instance's first compute has its nodes from the start. The NVSwitches are hidden."""
    guest.reset_gpus(["H200-141GB"] * GPUS)
    guest.write("/run/lab-driver/nvidia-caps/mig-minors", mig_minors(8))
    caps = [cap_minor(gpu, gi, ci) for gpu in range(8) for gi in range(15) for ci in (-1, 0)]
    guest.write(
        "/run/lab-driver/mknod.py",
        "import os\nos.makedirs('/dev/nvidia-caps', exist_ok=True)\n"
        "for n in range(8): os.mknod(f'/dev/nvidia{n}', 0o20666, os.makedev(195, n))\n"
        f"for n in {caps}:\n"
        "    os.mknod(f'/dev/nvidia-caps/nvidia-cap{n}', 0o20444, os.makedev(234, n))\n",
    )
    guest.run("python3 -S /run/lab-driver/mknod.py && mount --bind /run/lab-driver /proc/driver")
    try:
        yield
    finally:
        guest.run("umount /proc/driver; rm -rf /run/lab-driver /dev/nvidia[0-7] /dev/nvidia-caps")
