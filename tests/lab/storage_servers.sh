#!/bin/bash
# An LIO target and a kernel NFS server on 192.0.2.1, over TCP and software RDMA.
set -eu
LIO=/sys/kernel/config/target
IQN=iqn.2000-01.com.example:lab

disks() {
    mkdir -p /srv/{data,home,luns}
    cd /srv/luns
    truncate -s 300M iser0
    mkfs.xfs -q iser0
    gunzip ./*.gz
    truncate -s 8M tcp2
    printf '/srv/%s *(rw,no_root_squash,no_subtree_check,insecure)\n' data home >/etc/exports
}

network() {
    ip link add d0 type dummy 2>/dev/null || true
    for address in 192.0.2.1/24 192.0.2.2/24; do ip address replace $address dev d0; done
    ip address replace fd00::1/64 dev d0 nodad
    ip link set d0 up
    modprobe -a rdma_rxe configfs target_core_file iscsi_target_mod ib_isert loop
    rdma link add rxe0 type rxe netdev d0 2>/dev/null || true
    mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
    losetup -j /srv/luns/raid | grep -q . || losetup -f /srv/luns/raid
}

target() {
    local name=$1 group=$LIO/iscsi/$IQN.$1/tpgt_1 file store portal
    shift
    mkdir -p $LIO/iscsi $group
    for file in /srv/luns/"$name"?; do
        store=$LIO/core/fileio_0/${file##*/}
        [ ! -d $store ] || continue
        mkdir -p $store $group/lun/lun_${file: -1}
        echo "fd_dev_name=$file,fd_dev_size=$(stat -c %s $file)" >$store/control
        echo 1 >$store/enable
        md5sum <<<$file | cut -c-32 >$store/wwn/vpd_unit_serial
        ln -s $store $group/lun/lun_${file: -1}/disk
    done
    echo 1 >$group/attrib/generate_node_acls
    echo 1 >$group/attrib/cache_dynamic_acls
    echo 0 >$group/attrib/demo_mode_write_protect
    echo 0 >$group/attrib/authentication
    for portal; do mkdir -p "$group/np/$portal"; done
}

demand() {
    local group=$LIO/iscsi/$IQN.$1/tpgt_1 pair
    shift
    echo 1 >$group/attrib/authentication
    for pair; do printf %s "${pair#*=}" >"$group/auth/${pair%%=*}"; done
}

start() {
    target tcp 192.0.2.1:3260
    demand tcp userid=dgx "password=$(cat /srv/luns/secret)"
    target iser 192.0.2.1:3261
    echo 1 >$LIO/iscsi/$IQN.iser/tpgt_1/np/192.0.2.1:3261/iser
    target multi 192.0.2.2:3260 '[fd00::1]:3260'
    demand multi userid=dgx "password=$(cat /srv/luns/secret)" \
        userid_mutual=nas password_mutual=and-back-again-42
    # LIO sets a session up after it has answered the login. An iSER command that comes in between
    # locks the kernel up, so nothing may take the processor from the login threads.
    pgrep -x iscsi_np | xargs -n 1 chrt --fifo --pid 50
    for group in $LIO/iscsi/$IQN.*/tpgt_1; do echo 1 >$group/enable; done
    systemctl start --job-mode=ignore-dependencies rpcbind.socket rpcbind proc-fs-nfsd.mount
    modprobe rpcrdma
    exportfs -r
    rpc.mountd
    pgrep -x rpc.statd || rpc.statd --no-notify
    rpc.nfsd --grace-time 10 --lease-time 10 --rdma=20049 -V 4.0 4
}

stop() {
    rpc.nfsd 0
    pkill -x rpc.mountd || true
    pkill -x rpc.statd || true
    for group in $LIO/iscsi/$IQN.*/tpgt_1; do
        echo 0 >$group/enable
        rmdir $group/np/*
    done
}

boot() {
    network
    [ -e /srv/luns/down ] || start
}

for action; do $action; done
