#!/bin/sh
# node.sh FOLDER PROGRAMS: runs the kubeadm example's script on a machine that is only
# namespaces, as their first process. FOLDER has the node's `etc`, and takes all that
# is written. What needs a kernel or an init of its own has a stand-in in `bin`.
set -eu
[ $$ = 1 ]
export FILES="${0%/*}" PROGRAMS="$2"
export PATH="$FILES/bin:$PROGRAMS:$PATH" HOME="$1"

# HAProxy's package would add these.
for file in passwd group; do grep -v ^haproxy: /etc/$file >"$1/etc/$file"; done
echo haproxy:x:65000:65000::/:/bin/false >>"$1/etc/passwd"
echo haproxy:x:65000: >>"$1/etc/group"

# It asks no name server of the host's.
: >"$1/etc/resolv.conf"

lower=/etc
# Debian 13's keepalived reads a file of its package in /etc, even if it is only unpacked.
keepalived=$(command -v keepalived)
[ "$keepalived" = /usr/sbin/keepalived ] || lower=/etc:${keepalived%/usr/sbin/*}/etc
mkdir -p "$1/lib" "$1/work/etc" "$1/work/lib"
mount -t overlay -o "lowerdir=$lower,upperdir=$1/etc,workdir=$1/work/etc" overlay /etc
mount -t overlay -o "lowerdir=/var/lib,upperdir=$1/lib,workdir=$1/work/lib" overlay /var/lib
mount -t tmpfs tmpfs /run
chmod +x /etc/kubeadm/start /etc/kubeadm/upload-certs /etc/keepalived/find-nic

status=0
/etc/kubeadm/start || status=$?
echo "start ended with $status"
exec sleep infinity
