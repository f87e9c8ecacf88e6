#!/bin/bash
# build.sh PROGRAMS: prints the path of a disk image for config/kubeadm. PROGRAMS is a
# folder with those of Kubernetes. It needs root.
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=images/lib/cache.sh
. "$here/../../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
exec 3>&2

programs=${1:?say where the programs of Kubernetes are}
growpart=$(layer "growpart's package" packages amd64 cloud-guest-utils usr/bin/growpart)
tools=$(layer "the packages that make disks" packages amd64 \
    btrfs-progs,fdisk,grub-pc-bin,lvm2,xfsprogs usr/bin usr/sbin usr/lib/grub usr/lib/x86_64-linux-gnu)
signed=$(layer "the amd64 loaders' packages" packages amd64 ipxe,shim-signed,grub-efi-amd64-signed \
    usr/lib/ipxe usr/lib/shim usr/lib/grub/x86_64-efi-signed)
linux=$(linux_packages amd64)
modules=$(layer "the modules' dependencies" "$here/../depmod.sh" "$linux")
root=$(layer "Debian's root file system" root)
systems=$(layer "the systems with an initramfs" "$here/../stock/systems.sh" "$root" "$linux" "$modules")
etcd=$(layer etcd-server packages amd64 etcd-server usr/bin/etcd)
system=$(layer "the system with containerd" "$here/containerd.sh" "$systems" "$linux" "$modules")
system=$(layer "the system with Kubernetes" "$here/kubernetes.sh" "$system" "$programs" "$etcd" "$linux" "$here/root")
disk=$(layer "the Kubernetes disk" "$here/../stock/stock-disk.sh" debian "$system" "$signed" "$tools" "$growpart" \
    "$IMAGES/files/system" "$here/../cloud/root" 1600)
echo "$disk/disk.raw.zst"
