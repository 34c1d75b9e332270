#!/bin/sh
# A quiet system that boots fast under emulation, with the agent and a persistent journal.
set -eu

echo dgx-lab >/etc/hostname
printf '127.0.0.1 localhost\n127.0.1.1 dgx-lab\n' >/etc/hosts
: >/etc/resolv.conf
echo '/dev/vda / ext4 defaults,noatime 0 0' >/etc/fstab
# Without these, systemd treats every boot as the first one, or as one after an update.
echo 6770756467707564677075646770756a >/etc/machine-id
touch /etc/.updated /var/.updated
mkdir -p /var/log/journal

systemctl set-default multi-user.target
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
    e2scrub_reap.service fstrim.timer man-db.timer systemd-tmpfiles-clean.timer \
    xfs_scrub_all.timer netavark-dhcp-proxy.service netavark-dhcp-proxy.socket \
    getty.target getty-static.service getty@.service serial-getty@.service \
    systemd-logind.service systemd-pstore.service systemd-random-seed.service \
    systemd-binfmt.service proc-sys-fs-binfmt_misc.automount modprobe@.service \
    dev-hugepages.mount dev-mqueue.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
    sys-fs-fuse-connections.mount systemd-update-utmp.service systemd-update-utmp-runlevel.service
# Generators run at every daemon-reload too.
mkdir -p /etc/systemd/system-generators
for generator in cryptsetup getty gpt-auto hibernate-resume integritysetup rc-local \
    ssh system-update tpm2 veritysetup; do
    ln -s /dev/null "/etc/systemd/system-generators/systemd-$generator-generator"
done
ln -s /dev/null /etc/systemd/system-generators/podman-system-generator

cat >/lib/systemd/system/lab-agent.service <<'UNIT'
[Unit]
Description=Runs the lab's commands, however far the boot gets
DefaultDependencies=no
IgnoreOnIsolate=yes

[Service]
WorkingDirectory=/opt/lab
ExecStart=/usr/bin/python3 -S -m tests.lab.agent
Restart=always

[Install]
WantedBy=sysinit.target
UNIT
systemctl enable lab-agent.service

# The only repository that apt knows comes with the stand-ins.
rm -f /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/99mmdebstrap
echo 'deb [trusted=yes] file:/opt/lab/repository ./' >/etc/apt/sources.list
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/lab
