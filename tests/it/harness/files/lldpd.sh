#!/bin/sh
# Runs lldpd with the user and the folder that installing its package would make. It is
# for `ip netns exec`, which gives it mounts of its own.
set -eu
[ "$(readlink /proc/self/ns/mnt)" != "$(readlink "/proc/$PPID/ns/mnt")" ]
mount --no-mtab -t tmpfs lldpd /run
mkdir /run/lldpd
printf 'root:x:0:0::/:/bin/false\n_lldpd:x:65534:65534::/run/lldpd:/bin/false\n' >/run/passwd
printf 'root:x:0:\n_lldpd:x:65534:\n' >/run/group
mount --no-mtab --bind /run/passwd /etc/passwd
mount --no-mtab --bind /run/group /etc/group
client=$(command -v lldpcli) || { echo "install the package lldpd" >&2 && exit 1; }
export LD_LIBRARY_PATH="${client%/*}/../lib/x86_64-linux-gnu"
exec lldpd -d -L "$client" "$@"
