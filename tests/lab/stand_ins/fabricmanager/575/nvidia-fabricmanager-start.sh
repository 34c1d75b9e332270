#!/bin/sh
set -eu

config=/usr/share/nvidia/nvswitch/fabricmanager.cfg
pid_file=/var/run/nvidia-fabricmanager/nv-fabricmanager.pid
while [ $# -gt 0 ]; do
    case $1 in
    --fm-config-file) config=$2 ;;
    --fm-pid-file) pid_file=$2 ;;
    --nvlsm-config-file | --nvlsm-pid-file) ;;
    -*)
        echo "unknown option $1" >&2
        exit 1
        ;;
    # What a unit left over from 570 runs into.
    *) exec sleep infinity ;;
    esac
    shift 2
done
echo "Detected Pre-NVL5 system"
mkdir -p "${pid_file%/*}"
exec /usr/bin/nv-fabricmanager -c "$config" -p "$pid_file"
