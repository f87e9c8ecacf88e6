#!/bin/bash
# build.sh KIND: prints the path of a disk image that has Debian's own initramfs, for
# the tests of layouts. It needs root.
#
#   server    like Ubuntu's: a partition for /boot, and mdadm, LVM, cryptsetup and Clevis
#   debian    like Debian's: none of those, and a root that is named by its partition
#   packages  no disk, but a repository with what `debian` lacks
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=images/lib/cache.sh
. "$here/../../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
exec 3>&2

kind=${1:?say which kind of disk}
growpart=$(layer "growpart's package" packages amd64 cloud-guest-utils usr/bin/growpart)
tools=$(layer "the packages that make disks" packages amd64 \
    btrfs-progs,fdisk,grub-pc-bin,lvm2,xfsprogs usr/bin usr/sbin usr/lib/grub usr/lib/x86_64-linux-gnu)
signed=$(layer "the amd64 loaders' packages" packages amd64 ipxe,shim-signed,grub-efi-amd64-signed \
    usr/lib/ipxe usr/lib/shim usr/lib/grub/x86_64-efi-signed)
linux=$(linux_packages amd64)
modules=$(layer "the modules' dependencies" "$here/../depmod.sh" "$linux")
root=$(layer "Debian's root file system" root)
systems=$(layer "the systems with an initramfs" "$here/systems.sh" "$root" "$linux" "$modules")
if [ "$kind" = packages ]; then
    echo "$systems/packages"
    exit
fi
disk=$(layer "the $kind disk" "$here/stock-disk.sh" "$kind" "$systems" "$signed" "$tools" "$growpart" \
    "$IMAGES/files/system" "$here/../cloud/root")
echo "$disk/disk.raw.zst"
