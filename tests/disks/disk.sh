#!/bin/bash
# disk.sh KIND ROOT LINUX SIGNED EXTRA SYSTEM EARLY IGNITION FOLDER...: a disk like
# Ubuntu's cloud image, with GRUB for BIOS and the signed shim and GRUB for UEFI.
# Each FOLDER adds to its `root`, `boot`, `esp` and `initrd`.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need sfdisk fdisk
need mke2fs e2fsprogs
need mkfs.vfat dosfstools
need mcopy mtools
need qemu-img qemu-utils
need grub-mkimage grub-pc-bin

kind=$1 root=$2 linux=$3/usr signed=$4 extra=$5 system=$6 early=$7 ignition=$8
shift 8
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

if [ "$kind" = cloud ]; then
    boot_label=BOOT
    install "$extra/usr/bin/growpart" root/usr/bin/
    : >root/etc/machine-id
else
    boot_label=boot
    cp -r "$ignition/settings/." root/
    sed -i 's/^PermanentMACAddress=.*/Type=ether/' root/etc/systemd/network/90-boot.network
    install -D "$extra/usr/lib/dracut/modules.d/30ignition/ignition" root/opt/ignition
    install -D "$early/sbin/use-lease" initrd/sbin/use-lease
    # Ignition always relabels its files for SELinux, which this system does not run.
    ln -s /bin/true root/opt/setfiles
    mkdir -p root/etc/selinux
    echo SELINUXTYPE=none >root/etc/selinux/config
    ln -s /dev/null root/etc/systemd/system-generators/cloud-init-generator
    touch root/etc/cloud/cloud-init.disabled boot/ignition.firstboot
    rm root/etc/machine-id
fi

# The initramfs loads every driver that a lab VM needs.
mkdir -p all/lib/modules initrd/{bin,modules}
cp -al "$linux/lib/modules/$version" all/lib/modules/
depmod --basedir all "$version"
modprobe --dirname all --set-version "$version" --config /dev/null --show-depends --all \
    virtio_pci virtio_blk virtio_net virtio-rng crc32c_generic ext4 efivarfs |
    awk '$1 == "insmod" && !/crc32c-intel/ && !seen[$2]++ { print $2 }' | nl -n rz -w 2 |
    while read -r order file; do
        xz --decompress <"$file" >"initrd/modules/$order-$(basename "$file" .xz)"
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

# Where each partition starts, in MiB.
BIOS=1 ESP=5 BOOT=45 ROOT=109 END=700
truncate --size=$((END + 1))M raw
sfdisk --quiet raw <<TABLE
label: gpt
raw14: start=${BIOS}MiB, size=$((ESP - BIOS))MiB, type=21686148-6449-6E6F-744E-656564454649
raw15: start=${ESP}MiB, size=$((BOOT - ESP))MiB, type=uefi
raw16: start=${BOOT}MiB, size=$((ROOT - BOOT))MiB, type=BC13C2FF-59E6-4262-A352-B275FD6F7172
raw1: start=${ROOT}MiB, size=$((END - ROOT))MiB, type=linux
TABLE

# put FILE BYTE: writes FILE into the disk there.
put() {
    dd if="$1" of=raw bs=64K seek="$2" oflag=seek_bytes conv=notrunc,sparse status=none
}

mkfs.vfat -n UEFI -C esp.img $(((BOOT - ESP) * 1024))
mcopy -s -i esp.img esp/EFI ::
put esp.img $((ESP << 20))
mke2fs -q -F -t ext4 -L $boot_label -d boot -E nodiscard,offset=$((BOOT << 20)) raw $((ROOT - BOOT))M
mke2fs -q -F -t ext4 -b 4096 -L cloudimg-rootfs -d root -E nodiscard,offset=$((ROOT << 20)) raw $((END - ROOT))M

# What grub-bios-setup does: each stage is told the sector of the next.
grub-mkimage --format=i386-pc --prefix='(,gpt16)/grub' --output=core.img \
    biosdisk part_gpt ext2 normal linux test
head -c 440 /usr/lib/grub/i386-pc/boot.img >boot.img
printf '\x00\x08' | dd of=boot.img bs=1 seek=92 conv=notrunc status=none
printf '\x01\x08' | dd of=core.img bs=1 seek=500 conv=notrunc status=none
put boot.img 0
put core.img $((BIOS << 20))

if [ "$kind" = cloud ]; then
    qemu-img convert -c -f raw -O qcow2 raw "$OUT/disk.qcow2"
else
    zstd -q -1 raw -o "$OUT/disk.raw.zst"
fi
