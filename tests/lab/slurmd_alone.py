"""Runs a release's real `slurmd -G` on the stand-in NVML, without a guest.

In a chroot with namespaces of its own it takes milliseconds, where a guest takes seconds.
"""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

from gpud.sim.driver import mig_minors
from tests.nvml.fake import FakeNvml

_SLURM_CONF = """\
ClusterName=lab
SlurmctldHost=dgx01
SlurmdSpoolDir=/run
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=dgx01 CPUs={cpus} {gres}
"""
_ENTER = """
root=$1 folder=$2
hostname dgx01
mount -t proc proc "$root/proc"
mount --rbind /sys "$root/sys"
for each in dev run var/log var/lib proc/driver; do mount -t tmpfs tmpfs "$root/$each"; done
mount --bind "$folder" "$root/etc/slurm"
exec chroot "$root" sh /etc/slurm/serve.sh
"""
_SERVE = """
set -e
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/urandom c 1 9
mkdir /dev/nvidia-caps /proc/driver/nvidia-caps /run/munge
cp /etc/slurm/mig-minors /proc/driver/nvidia-caps
for minor in 0 1 2 3 4 5 6 7; do mknod /dev/nvidia$minor c 195 $minor; done
for minor in $(seq 3 1100); do mknod /dev/nvidia-caps/nvidia-cap$minor c 234 $minor; done
head -c 64 /dev/urandom >/run/key
chmod 400 /run/key
munged --force --key-file /run/key --log-file /run/log --seed-file /run/seed --origin 127.0.0.1 >&2
while read -r option; do slurmd "$option" 2>&1 || true; echo END; done
"""


class Slurmd:
    def __init__(self, process, folder):
        self._process, self._folder = process, folder
        self.nvml = FakeNvml(folder, folder / "nvml-state")
        self.said = ""
        [numbers] = re.findall(r"(\d+)\.(\d+)\.(\d+)", self._run("-V"))
        self.version = tuple(map(int, numbers))
        # It must leave this machine's cgroups alone, and 22.05 cannot be told to use none.
        plugin = "disabled" if self.version > (23, 0, 0) else "cgroup/v1"
        (folder / "cgroup.conf").write_text(f"CgroupPlugin={plugin}\n")

    def devices(self, gres, gres_conf, included=""):
        """The type and the files of each that it would hand out, in its order."""
        node = _SLURM_CONF.format(cpus=os.cpu_count(), gres=f"Gres={gres}" if gres else "")
        (self._folder / "slurm.conf").write_text(node)
        (self._folder / "gres.conf").write_text(gres_conf)
        (self._folder / "gpus.conf").write_text(included)
        found = []
        for name, files in re.findall(r"Gres Name=gpu Type=(\S+) .*File=(\S+)", self._run("-GD")):
            # Slurm 22.05 gives each file of a MIG device a line.
            if files.startswith("/dev/nvidia-caps"):
                found[-1] = found[-1][0], (*found[-1][1], files)
            elif span := re.fullmatch(r"/dev/nvidia\[(\d)-(\d)\]", files):
                minors = range(int(span[1]), int(span[2]) + 1)
                found += [(name, (f"/dev/nvidia{minor}",)) for minor in minors]
            else:
                found.append((name, tuple(files.split(","))))
        return [(name.replace("(null)", ""), files) for name, files in found]

    def _run(self, option):
        print(option, file=self._process.stdin, flush=True)
        self.said = ""
        while (line := self._process.stdout.readline()) != "END\n":
            assert line, f"slurmd's sandbox has ended: {self.said}"
            self.said += line
        return self.said


@contextmanager
def slurmd_in(root, folder, library):
    for name in ("libnvidia-ml.so.1", "libnvidia-ml.so"):
        shutil.copy(library / name, folder)
    (folder / "mig-minors").write_text(mig_minors(8))
    (folder / "serve.sh").write_text(_SERVE)
    namespaces = ["unshare", "--pid", "--fork", "--kill-child", "--mount", "--net", "--uts"]
    environment = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "LD_LIBRARY_PATH": "/etc/slurm",
        "FAKE_NVML_STATE": "/etc/slurm/nvml-state",
    }
    with subprocess.Popen(
        [*namespaces, "sh", "-ec", _ENTER, "sh", root, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        text=True,
    ) as process:
        yield Slurmd(process, folder)
