#!/bin/sh
# Installed, but started only by the scenarios that need them, so that a boot stays short.
set -eu

systemctl disable containerd docker docker.socket multipathd multipathd.socket munge \
    nfs-blkmap nfs-server rpcbind rpcbind.socket rtslib-fb-targetctl slapd slurmctld slurmd sssd
rm -f /etc/systemd/system/sssd.service.wants/*
# The name docker.service goes to a stand-in.
mv /lib/systemd/system/docker.service /lib/systemd/system/real-docker.service
echo 'Service=real-docker.service' >/tmp/socket-line
sed -i '/^\[Socket\]/r /tmp/socket-line' /lib/systemd/system/docker.socket
rm /tmp/socket-line
