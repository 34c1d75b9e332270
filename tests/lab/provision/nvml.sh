#!/bin/sh
# The fake NVML with its nvidia-smi, and the agent that steers it.
set -eu

PYTHONPATH=opt/lab python3 -c 'from tests.nvml.fake import build; build("built")'
install -D -m 644 built/libnvidia-ml.so.1 -t usr/lib/x86_64-linux-gnu
install -D built/nvidia-smi -t usr/bin
rm -r built
python3 -m compileall -q -f --invalidation-mode unchecked-hash -d /opt/lab/tests opt/lab/tests
