#!/bin/bash
# disk.sh KIND ROOT LINUX SIGNED EXTRA SYSTEM EARLY IGNITION TOOLS MODULES LAYOUTS FOLDER...:
# a disk like a vendor's, with GRUB for BIOS and the signed shim and GRUB for UEFI.
# Each FOLDER adds to its `root`, `boot`, `esp` and `initrd`.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need mke2fs e2fsprogs
need mkfs.vfat dosfstools
need mcopy mtools
need qemu-img qemu-utils

kind=$1 root=$2 linux=$3/usr signed=$4 extra=$5 system=$6 early=$7 ignition=$8
tools=$9 modules=${10} layouts=${11}
shift 11
# shellcheck source=tests/disks/layouts.sh
. "$layouts"
version=$(ls "$linux/lib/modules")

cpio --quiet --extract <"$root/root.cpio"
unsquashfs -quiet -no-progress -dest root root.squashfs
cp -r "$system/settings/." root/
grep -v -e '^#' -e '^$' "$system/masks" | while read -r name; do
    folder=root/etc/systemd/system
    [[ $name != *-generator ]] || folder+=-generators
    mkdir -p $folder
    ln -s /dev/null "$folder/$name"
done
for folder; do
    cp -r "$folder/." .
done
echo LANG=C.UTF-8 >root/etc/default/locale

if [ "$kind" != ignition ]; then
    install "$extra/usr/bin/growpart" root/usr/bin/
    : >root/etc/machine-id
else
    cp -r "$ignition/settings/." root/
    install -D "$extra/usr/lib/dracut/modules.d/30ignition/ignition" root/opt/ignition
    install -D "$early/sbin/use-lease" initrd/sbin/use-lease
    # Ignition always relabels its files for SELinux, which this system does not run.
    ln -s /bin/true root/opt/setfiles
    mkdir -p root/etc/selinux
    echo SELINUXTYPE=none >root/etc/selinux/config
    ln -s /dev/null root/etc/systemd/system-generators/cloud-init-generator
    touch root/etc/cloud/cloud-init.disabled boot/ignition.firstboot
    rm root/etc/machine-id
    bash like-coreos.sh "$extra" "$linux"
fi

# The initramfs loads every driver that a lab VM needs.
prepare_layout
mkdir -p initrd/{bin,modules}
modprobe --dirname "$modules" --set-version "$version" --config /dev/null --show-depends --all \
    virtio_pci virtio_blk virtio_net virtio-rng crc32c_generic efivarfs "${drivers[@]}" |
    awk '$1 == "insmod" && !/crc32c-intel/ && !seen[$2]++ { print $2 }' | nl -n rz -w 2 |
    while read -r order file; do
        name=$(basename "$file" .xz)
        xz --decompress <"$file" >"initrd/modules/$order-$name"
    done
cp "$linux/bin/busybox" initrd/bin/
chmod -R 755 initrd
pack_small initrd boot/initrd.img-test
cp "$linux"/../boot/vmlinuz-* boot/vmlinuz-test

mkdir -p esp/EFI/BOOT
cp "$signed/usr/lib/shim/shimx64.efi.signed" esp/EFI/debian/shimx64.efi
cp "$signed/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed" esp/EFI/debian/grubx64.efi
cp esp/EFI/debian/shimx64.efi esp/EFI/BOOT/BOOTX64.EFI
cp esp/EFI/debian/grubx64.efi esp/EFI/BOOT/

lay_out

if [ "$kind" = cloud ]; then
    qemu-img convert -c -f raw -O qcow2 raw "$OUT/disk.qcow2"
else
    zstd -q -1 raw -o "$OUT/disk.raw.zst"
fi
