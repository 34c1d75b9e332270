#!/bin/sh
# The stand-ins as a second archive for the initramfs, which unpacks them at the first boot.
set -eu

# No folders: with a newer /usr, systemd would treat the boot as one after an update.
find . ! -type d | tar -cf ../stand-ins.tar -T -
cd ..
echo stand-ins.tar | cpio --quiet -o -H newc >stand-ins.cpio
