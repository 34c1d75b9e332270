#!/bin/sh
set -eu

if [ $# -ne 4 ]; then
    echo "usage: $0 FM_CONFIG FM_PID NVLSM_CONFIG NVLSM_PID" >&2
    exit 1
fi
echo "Detected Pre-NVL5 system"
mkdir -p "${2%/*}"
exec /usr/bin/nv-fabricmanager -c "$1" -p "$2"
