#!/bin/sh
# gpud's dependencies, byte-compiled here because the guest is slow at it.
set -eu

printf '[global]\nno-index = yes\nfind-links = /opt/lab/wheels\n' >/etc/pip.conf
python3 -m venv /opt/gpud
pip="/opt/gpud/bin/pip install --quiet --no-cache-dir"
$pip -r /opt/lab/requirements.txt
# Under emulation pip needs far longer than this to unpack gpud's wheel.
$pip --target /opt/lab/installer installer
