# shellcheck shell=bash
# Sourced by root in env/vm: serves /srv/export from a network namespace, and mounts it over a link at /mnt/nfs.
set -e
for module in veth nfsd nfsv4; do modprobe $module; done
tool() { LD_LIBRARY_PATH=$TOOLS/usr/lib/x86_64-linux-gnu:$TOOLS/lib/x86_64-linux-gnu "$(find "$TOOLS"/{,usr/}sbin -name "$1")" "${@:2}"; }
mkdir -p /srv/export /mnt/nfs /var/lib/nfs/v4recovery
touch /var/lib/nfs/etab /etc/exports
mount -t tmpfs tmpfs /srv/export
ip netns add server
ip link add client up type veth peer name eth0 netns server
ip address add 10.78.0.2/24 dev client
ip netns exec server bash -ec "$(declare -f tool)
    ip link set lo up; ip link set eth0 up; ip address add 10.78.0.1/24 dev eth0
    mount -t nfsd nfsd /proc/fs/nfsd
    tool exportfs -o rw,fsid=0,no_subtree_check,no_root_squash 10.78.0.2:/srv/export
    tool rpc.mountd --no-nfs-version 2 --no-nfs-version 3
    tool rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 2"
mount --internal-only -t nfs4 -o vers=4.2,addr=10.78.0.1,clientaddr=10.78.0.2 10.78.0.1:/ /mnt/nfs
set +e
