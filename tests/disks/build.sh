#!/bin/bash
# build.sh KIND: prints the path of a disk image for the install tests. They stand
# in for distributions' images, and need root to build. layouts.sh has the kinds.
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=images/lib/cache.sh
. "$here/../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
exec 3>&2

kind=${1:?say which kind of disk}
case $kind in
ignition) extra=$(layer "the packages of Ignition and NetworkManager" packages amd64 \
    ignition,network-manager,chrony,iputils-ping usr) ;;
*) extra=$(layer "growpart's package" packages amd64 cloud-guest-utils usr/bin/growpart) ;;
esac
tools=$(layer "the packages that make disks" packages amd64 \
    btrfs-progs,fdisk,grub-pc-bin,lvm2,xfsprogs usr/bin usr/sbin usr/lib/grub usr/lib/x86_64-linux-gnu)
signed=$(layer "the amd64 loaders' packages" packages amd64 ipxe,shim-signed,grub-efi-amd64-signed \
    usr/lib/ipxe usr/lib/shim usr/lib/grub/x86_64-efi-signed)
linux=$(linux_packages amd64)
modules=$(layer "the modules' dependencies" "$here/depmod.sh" "$linux")
folder=$here/cloud
[ "$kind" != ignition ] || folder=$here/ignition
root=$(layer "Debian's root file system" root)
disk=$(layer "the $kind disk" "$here/disk.sh" "$kind" "$root" "$linux" "$signed" "$extra" \
    "$IMAGES/files"/{system,early,debian-ignition} "$tools" "$modules" "$here/layouts.sh" "$here/both" "$folder")
echo "$disk"/disk.*
