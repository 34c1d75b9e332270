#!/bin/sh
# Just enough to mount the virtio disk and to create the agent's port. The first boot also
# unpacks the stand-ins, which image.py appends to this archive.
set -eu

release=$(ls /lib/modules)
cd "$(mktemp -d)"
mkdir dev root
cp /bin/busybox .
modules=$(modprobe -S "$release" --show-depends -a virtio_pci virtio_blk virtio_console \
    crc32c_generic ext4 | awk '$1 == "insmod" && !/intel/ && !seen[$2]++ { print $2 }')
{
    echo '#!/busybox sh'
    for module in $modules; do
        name=$(basename "$module" .xz)
        case $module in
        *.xz) ./busybox xzcat "$module" >"$name" ;;
        *) cp "$module" . ;;
        esac
        echo "/busybox insmod /$name"
    done
    echo '/busybox mount -t devtmpfs dev /dev'
    echo '/busybox mount -t ext4 -o noatime /dev/vda /root'
    echo '[ -e /root/var/lib/fake-nvml ] || /busybox tar -xf /stand-ins.tar -C /root'
    echo '/busybox mount --move /dev /root/dev'
    echo 'exec /busybox switch_root /root /sbin/init'
} >init
chmod +x init
find . | cpio --quiet -o -H newc >/boot/lab-initramfs
