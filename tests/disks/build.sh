#!/bin/bash
# build.sh cloud|ignition: prints the path of a disk image for the install tests.
# They stand in for distributions' images, and need root to build.
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=images/lib/cache.sh
. "$here/../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
exec 3>&2

kind=${1:?say cloud or ignition}
case $kind in
cloud) extra=$(layer "growpart's package" packages amd64 cloud-guest-utils usr/bin/growpart) ;;
*) extra=$(layer "Ignition's package" packages amd64 ignition usr/lib/dracut) ;;
esac
signed=$(layer "the amd64 loaders' packages" packages amd64 ipxe,shim-signed,grub-efi-amd64-signed \
    usr/lib/ipxe usr/lib/shim usr/lib/grub/x86_64-efi-signed)
linux=$(linux_packages amd64)
root=$(layer "Debian's root file system" root)
disk=$(layer "the $kind disk" "$here/disk.sh" "$kind" "$root" "$linux" "$signed" "$extra" \
    "$IMAGES/files"/{system,early,debian-ignition} "$here/both" "$here/$kind")
echo "$disk"/disk.*
