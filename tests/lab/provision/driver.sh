#!/bin/sh
# The stand-in kernel module in two versions, and the fake NVML with its nvidia-smi.
set -eu

release=$(ls /lib/modules)
mkdir -p /opt/lab/drivers "/lib/modules/$release/updates/dkms"
for version in 570.133.20 575.57.08; do
    work=$(mktemp -d)
    cp /opt/lab/tests/lab/stand_ins/driver/nvidia.c "$work"
    printf 'obj-m := nvidia.o\nccflags-y := -DDRIVER_VERSION=\\"%s\\"\n' "$version" >"$work/Kbuild"
    make -s -C "/lib/modules/$release/build" M="$work" modules
    strip --strip-debug -o "/opt/lab/drivers/$version.ko" "$work/nvidia.ko"
done
cp /opt/lab/drivers/575.57.08.ko "/lib/modules/$release/updates/dkms/nvidia.ko"
depmod "$release"
echo nvidia >/etc/modules-load.d/nvidia.conf

cd /opt/lab
python3 -c 'from tests.nvml.fake import build; build("/tmp/nvml")'
install -m 644 /tmp/nvml/libnvidia-ml.so.1 /usr/lib/x86_64-linux-gnu/
install /tmp/nvml/nvidia-smi /usr/bin/
ldconfig
