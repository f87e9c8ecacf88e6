#!/bin/bash
# incus.sh FOLDER: a `kernel`, an `initrd` and a `disk` that run Debian 13's Incus or LXD.
# FOLDER holds `client.crt`, which the daemon will trust.
#
# They run in a guest, since they take VMs only with KVM and vhost-vsock, and then listen
# on vsock, which a network namespace does not confine.
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=images/lib/cache.sh
. "$here/../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need mke2fs e2fsprogs

folder=${1:?give the folder to fill}
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

packages=incus-base,lxd,qemu-system-x86,qemu-system-modules-spice,ovmf,swtpm
packages+=,bash,dash,coreutils,util-linux,sed,grep,gzip,tar,base-files,libc-bin,iproute2,kmod
root=$(layer "Incus and LXD" packages amd64 $packages usr etc)
mke2fs -q -t ext4 -O ^has_journal -m 0 -N 30000 -d "$root" "$folder/disk" 8G

install -D "$IMAGES/files/early/sbin/prepare" "$tree/sbin/prepare"
install "$here/incus.init" "$tree/init"
install -m 644 "$folder/client.crt" "$tree"
linux=$(linux_packages amd64)
drivers=$(layer "the drivers" drivers "$linux" "$(firmware_packages)" "$here/incus.modules")
cp "$linux"/boot/vmlinuz-* "$folder/kernel"
cp "$drivers/drivers.cpio" "$folder/initrd"
pack "$tree" >>"$folder/initrd"
