#!/bin/sh
# Boots login1, a second system inside the guest: `login_node.sh FOLDER`, in fresh namespaces.
# It has the guest's programs and network, FOLDER as /etc/slurm, and neither slurmd nor GPUs.
set -eu

layers=/run/lab-slurm/login
root=$layers/root
mkdir -p $layers
mount -t tmpfs -o mode=755 none $layers
mkdir $layers/upper $layers/work $root
mount -t overlay -o lowerdir=/,upperdir=$layers/upper,workdir=$layers/work none $root
cd $root

rm -rf usr/sbin/slurmd* usr/sbin/slurmstepd* lib/systemd/system/slurmd.service etc/init.d/slurmd \
    usr/lib/x86_64-linux-gnu/libnvidia-ml.so* usr/bin/nvidia-* etc/gpud var/lib/gpud-reconcile \
    var/log/journal etc/systemd/system/*.wants etc/systemd/system/gpud-* lib/systemd/system/*.wants
ln -s /dev/null etc/systemd/system-generators/systemd-sysv-generator
: >etc/fstab
echo login1 >etc/hostname
echo 6c6f67696e316c6f67696e316c6f6769 >etc/machine-id
hostname login1
cat >etc/systemd/system/login.target <<'UNIT'
[Unit]
Wants=systemd-journald.service slurmctld.service
UNIT

mount -t proc none proc
mount -t sysfs -o ro none sys
mount -t cgroup2 none sys/fs/cgroup
mount -t tmpfs -o mode=755 none dev
cp -a /dev/null /dev/zero /dev/random /dev/urandom dev
mount -t tmpfs -o mode=755 none run
mkdir run/munge
mount --bind /run/munge run/munge
mount --bind "$1" etc/slurm
install -d -o slurm run/lab-slurm/controller

pivot_root . mnt
umount -l /mnt
exec env -i container=lab /lib/systemd/systemd --unit=login.target
