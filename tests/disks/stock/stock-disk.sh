#!/bin/bash
# stock-disk.sh KIND SYSTEMS SIGNED TOOLS GROWPART SYSTEM CLOUD [MIB]: one of the trees
# on a disk, with GRUB for BIOS and the signed shim and GRUB for UEFI. Each loader
# finds the next as the vendor's does.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need mke2fs e2fsprogs
need mkfs.vfat dosfstools
need mcopy mtools

kind=$1 systems=$2 signed=$3/usr/lib tools=$4/usr growpart=$5 system=$6 cloud=$7
ROOT_UUID=6f1c7a52-0d0b-4c55-9d1e-0a1b2c3d4e01 BOOT_UUID=6f1c7a52-0d0b-4c55-9d1e-0a1b2c3d4e02
ROOT_PART=91a3c0de-5b7e-4f00-8a11-0a1b2c3d4e01 ESP_PART=91a3c0de-5b7e-4f00-8a11-0a1b2c3d4e0f
# Where each partition starts, in MiB.
BIOS=1 ESP=5 BOOT=45 ROOT=173 END=${8:-750}

run() {
    local libraries=$tools/lib/x86_64-linux-gnu
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "${1##*/}" "$tools/$1" "${@:2}"
}

# put FILE MIB: writes FILE into the disk there.
put() {
    dd if="$1" of=raw bs=64K seek=$(($2 << 20)) oflag=seek_bytes conv=notrunc,sparse status=none
}

cp -a "$systems/$kind" root
cp -r "$system/settings/." "$cloud/." root/
grep -v -e '^#' -e '^$' "$system/masks" | while read -r name; do
    folder=root/etc/systemd/system
    [[ $name != *-generator ]] || folder+=-generators
    mkdir -p $folder
    ln -sf /dev/null "$folder/$name"
done
install "$growpart/usr/bin/growpart" root/usr/bin/
echo LANG=C.UTF-8 >root/etc/default/locale
: >root/etc/machine-id
rm -f root/usr/sbin/policy-rc.d root/etc/apt/sources.list.d/*
echo 'deb [trusted=yes] http://198.18.9.2/debian ./' >root/etc/apt/sources.list
mkdir -p root/boot/{efi,grub} esp/EFI/{BOOT,debian}
version=$(ls root/usr/lib/modules)

if [ "$kind" = server ]; then
    source=LABEL=cloudimg-rootfs esp=LABEL=UEFI menu=$BOOT_UUID folder='' number=16
else
    source=PARTUUID=$ROOT_PART esp=PARTUUID=$ESP_PART menu=$ROOT_UUID folder=/boot number=1 ROOT=$BOOT
fi
{
    echo "$source / ext4 defaults 0 1"
    [ "$kind" != server ] || echo 'LABEL=BOOT /boot ext4 defaults 0 2'
    echo "$esp /boot/efi vfat umask=0077 0 0"
} >root/etc/fstab
cat >root/boot/grub/grub.cfg <<MENU
set default="0"
set timeout=0
menuentry 'Debian' {
	search --no-floppy --fs-uuid --set=root $menu
	linux	$folder/vmlinuz-$version root=$source ro console=ttyS0 quiet mitigations=off norandmaps cryptomgr.notests
	initrd	$folder/initrd.img-$version
}
MENU
cat >esp/EFI/debian/grub.cfg <<MENU
search.fs_uuid $menu root
set prefix=(\$root)'$folder/grub'
configfile \$prefix/grub.cfg
MENU
cp "$signed/shim/shimx64.efi.signed" esp/EFI/debian/shimx64.efi
cp "$signed/grub/x86_64-efi-signed/grubx64.efi.signed" esp/EFI/debian/grubx64.efi
cp esp/EFI/debian/shimx64.efi esp/EFI/BOOT/BOOTX64.EFI
cp esp/EFI/debian/grubx64.efi esp/EFI/BOOT/

truncate --size=$((END + 1))M raw
{
    echo 'label: gpt'
    echo "raw14: start=${BIOS}MiB, size=$((ESP - BIOS))MiB, type=21686148-6449-6E6F-744E-656564454649"
    echo "raw15: start=${ESP}MiB, size=$((BOOT - ESP))MiB, type=uefi, uuid=$ESP_PART"
    [ "$kind" != server ] || echo "raw16: start=${BOOT}MiB, size=$((ROOT - BOOT))MiB, type=linux"
    echo "raw1: start=${ROOT}MiB, size=$((END - ROOT))MiB, type=linux, uuid=$ROOT_PART"
} | run sbin/sfdisk --quiet raw
mkfs.vfat -n UEFI -F 16 -C esp.img $(((BOOT - ESP) * 1024))
mcopy -s -i esp.img esp/EFI ::
put esp.img $ESP
if [ "$kind" = server ]; then
    mv root/boot .
    mkdir root/boot
    mke2fs -q -t ext4 -b 4096 -L BOOT -U $BOOT_UUID -d boot boot.img $((ROOT - BOOT))M
    put boot.img $BOOT
fi
mke2fs -q -t ext4 -b 4096 -L cloudimg-rootfs -U $ROOT_UUID -d root root.img $((END - ROOT))M
put root.img $ROOT

# What grub-bios-setup does: each stage is told the sector of the next.
run bin/grub-mkimage --directory="$tools/lib/grub/i386-pc" --format=i386-pc --output=core.img \
    --prefix="(,gpt$number)$folder/grub" biosdisk part_gpt ext2 normal linux search test
head -c 440 "$tools/lib/grub/i386-pc/boot.img" >mbr.img
printf '\x00\x08' | dd of=mbr.img bs=1 seek=92 conv=notrunc status=none
printf '\x01\x08' | dd of=core.img bs=1 seek=500 conv=notrunc status=none
put mbr.img 0
put core.img $BIOS
zstd -q -1 raw -o "$OUT/disk.raw.zst"
