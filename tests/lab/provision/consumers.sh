#!/bin/sh
# Stand-ins for Docker and the GPU monitors.
set -eu

cd /opt/lab/tests/lab/stand_ins/consumers
gcc -Wall -Wextra -Werror -I /opt/lab/tests/nvml/src -o /usr/bin/hold-nvml hold-nvml.c \
    -l:libnvidia-ml.so.1
cp ./*.service /lib/systemd/system/
systemctl enable docker.service
