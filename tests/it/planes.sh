#!/bin/sh
# planes.sh ROOT_CPIO CONFIG: prints the systemd-networkd files that the image's
# own cloud-init and netplan make of a network-config. Run it in an empty folder,
# in mount and network namespaces of its own.
set -eu
cpio --quiet -id <"$1"
mkdir root
mount -t squashfs -o loop,ro root.squashfs root
mount -t tmpfs tmpfs root/tmp
mount -t proc proc root/proc
mount -t sysfs sysfs root/sys
mount --bind /dev root/dev
cp "$2" root/tmp/config
chroot root cloud-init devel net-convert --network-data /tmp/config --kind yaml \
    --distro debian --output-kind netplan --directory /tmp/out >&2
chroot root netplan generate --root-dir /tmp/out >&2
cd root/tmp/out/run/systemd/network
grep '' ./*.network ./*.netdev
