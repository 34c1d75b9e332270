#!/bin/sh
# Stand-ins for Docker, the GPU monitors and nvidia-mig-manager.
set -eu

source=opt/lab/tests/lab/stand_ins/consumers
for program in "$source"/*.c; do
    gcc -Wall -Wextra -Werror -I opt/lab/tests/nvml/src -o "usr/bin/$(basename "$program" .c)" \
        "$program" usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1
done
install -D -m 644 "$source"/*.service "$source"/*.target -t usr/lib/systemd/system
mkdir -p etc/systemd/system/multi-user.target.wants
ln -s /usr/lib/systemd/system/docker.service etc/systemd/system/multi-user.target.wants/
