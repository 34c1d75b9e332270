#!/bin/sh
# The stand-in kernel modules. nvidia comes in two versions.
set -eu

release=$(ls /lib/modules)
mkdir -p /opt/lab/drivers "/lib/modules/$release/updates/dkms"
for version in 570.133.20 575.57.08; do
    work=$(mktemp -d)
    cp /opt/lab/tests/lab/stand_ins/driver/*.c "$work"
    printf 'obj-m := nvidia.o nvidia-drm.o\nccflags-y := -DDRIVER_VERSION=\\"%s\\"\n' "$version" \
        >"$work/Kbuild"
    make -s -C "/lib/modules/$release/build" M="$work" modules
    strip --strip-debug -o "/opt/lab/drivers/$version.ko" "$work/nvidia.ko"
done
cp /opt/lab/drivers/575.57.08.ko "/lib/modules/$release/updates/dkms/nvidia.ko"
strip --strip-debug -o "/lib/modules/$release/updates/dkms/nvidia-drm.ko" "$work/nvidia-drm.ko"
depmod "$release"
echo nvidia >/etc/modules-load.d/nvidia.conf
