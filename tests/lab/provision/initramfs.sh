#!/bin/sh
# Just enough to mount the virtio disk and to create the agent's port.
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
        cp "$module" .
        echo "/busybox insmod /${module##*/}"
    done
    echo '/busybox mount -t devtmpfs dev /dev'
    echo '/busybox mount -t ext4 -o noatime /dev/vda /root'
    echo '/busybox mount --move /dev /root/dev'
    echo 'exec /busybox switch_root /root /sbin/init'
} >init
chmod +x init
find . | cpio --quiet -o -H newc >/boot/lab-initramfs
