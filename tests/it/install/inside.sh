#!/bin/bash
# inside.sh KIND: makes KIND.raw in the current folder, to be looked into and never
# booted. Its loaders and the names of its modules are Debian's, and so are the
# programs that make its file systems. It also copies the shim to shim.efi.
# shellcheck source=images/lib/cache.sh
. "$(dirname "$0")/../../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
exec 3>&2

kind=$1 disk=$PWD/$1.raw
tools=$(layer "the packages that make disks" packages amd64 \
    btrfs-progs,fdisk,grub-pc-bin,lvm2,xfsprogs usr/bin usr/sbin usr/lib/grub usr/lib/x86_64-linux-gnu)
signed=$(layer "the amd64 loaders' packages" packages amd64 ipxe,shim-signed,grub-efi-amd64-signed \
    usr/lib/ipxe usr/lib/shim usr/lib/grub/x86_64-efi-signed)
linux=$(linux_packages amd64)
cp "$signed/usr/lib/shim/shimx64.efi.signed" shim.efi
mkdir "$kind"
cd "$kind" || exit

run() {
    local libraries=$tools/usr/lib/x86_64-linux-gnu
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "$1" "$tools/usr/sbin/$1" "${@:2}"
}

mkdir -p esp/EFI/os boot root/{etc/cloud,var,usr/bin,usr/lib/modules/9.9/kernel/drivers}
cp ../shim.efi esp/EFI/os/shimx64.efi
cp "$signed/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed" esp/EFI/os/grubx64.efi
echo "PRETTY_NAME=\"Like $kind\"" >root/usr/lib/os-release
ln -s ../usr/lib/os-release root/etc/os-release
ln -s usr/lib root/lib
head -c 64 "$linux/usr/bin/busybox" >root/usr/bin/busybox
ln -s /usr/bin/busybox root/usr/bin/env
modules=root/usr/lib/modules/9.9
cp "$linux"/usr/lib/modules/*/modules.{builtin,order} $modules/
cp -r --attributes-only "$linux"/usr/lib/modules/*/kernel/drivers/{net,scsi,gpu} $modules/kernel/drivers/
echo kernel/drivers/ata/built-in.ko >>$modules/modules.builtin
mkdir $modules/updates root/usr/lib/modules/9.8
touch $modules/updates/{plain.ko,gzip.ko.gz,zstd.ko.zst} root/usr/lib/modules/9.8/modules.dep

# ext4 FOLDER LABEL, and so on: makes FOLDER.img.
ext4() {
    mke2fs -q -t ext4 -L "$2" -d "$1" "$1.img" 16M
}

xfs() {
    truncate --size=300M "$1.img"
    find "$1" -printf '%d %y %f %p %l\n' | awk '
        NR == 1 { print "none\n0 0\nd--755 0 0"; open = 1; next }
        { for (; open > $1; open--) print "$" }
        $2 == "d" { print $3, "d--755 0 0"; open++ }
        $2 == "f" { print $3, "---644 0 0", $4 }
        $2 == "l" { print $3, "l--777 0 0", $5 }
        END { for (; open > 0; open--) print "$" }' >listing
    run mkfs.xfs -q -L "$2" -p listing -m metadir=1,rmapbt=1,reflink=1,bigtime=1 \
        -i nrext64=1,exchange=1 -n parent=1 "$1.img"
}

btrfs() {
    truncate --size=128M "$1.img"
    run mkfs.btrfs -q -L "$2" --rootdir "$1" --compress zstd "${@:3}" "$1.img"
}

# machine OCTAL: the ELF machine of its programs.
machine() {
    printf '%b' "\\0$1" | dd of=root/usr/bin/busybox bs=1 seek=18 conv=notrunc status=none
}

sector=512 parts=(root)
case $kind in
4k) sector=4096 ;;
arm64) machine 267 ;;
riscv) machine 363 ;;
cloud)
    rm -r $modules/kernel/drivers/{net/ethernet,scsi/megaraid}
    mv $modules $modules-cloud-amd64
    ;;
initramfs) rm -r $modules/kernel/drivers/net ;;
revoked) sed -i 's/^grub,[0-9],/grub,3,/' esp/EFI/os/grubx64.efi ;;
lost-var) echo 'LABEL=other /var ext4 defaults 0 0' >root/etc/fstab ;;
esac

case $kind in
xfs) xfs root root ;;
btrfs)
    mkdir -p top/var
    echo 'LABEL=fedora /var btrfs subvol=var 0 0' >root/etc/fstab
    mv root top/
    btrfs top fedora --subvol=root --subvol=var
    parts=(top)
    ;;
lvm)
    truncate --size=310M group.img
    device=$(losetup --find --show group.img)
    trap 'losetup --detach "$device"' EXIT
    LVM_SYSTEM_DIR=$PWD run lvm vgcreate os "$device" --devices "$device" --driverloaded n --nolocking
    LVM_SYSTEM_DIR=$PWD run lvm lvcreate -an -Zn -L 300M -n root os --devices "$device" --driverloaded n --nolocking
    xfs root root
    dd if=root.img of=group.img bs=1M seek=1 conv=notrunc,sparse status=none
    ext4 boot boot
    parts=(boot group)
    ;;
coreos)
    rm -r root/etc/cloud
    mkdir -p sysroot/ostree/deploy/coreos/deploy
    mv root sysroot/ostree/deploy/coreos/deploy/1f.0
    touch boot/ignition.firstboot sysroot/ostree/deploy/coreos/deploy/1f.0.origin
    ext4 boot boot
    xfs sysroot root
    parts=(boot sysroot)
    ;;
flatcar)
    rm -r root/etc/cloud
    mv root/usr .
    btrfs usr ''
    btrfs boot OEM
    ext4 root ROOT
    parts=(usr boot root)
    ;;
talos)
    rm -r esp/EFI/os
    mkdir esp/EFI/boot
    cp "$signed/usr/lib/ipxe/snponly.efi" esp/EFI/boot/BOOTX64.efi
    xfs boot BOOT
    parts=(boot)
    ;;
unreadable) mke2fs -q -t ext4 -O inline_data -d root root.img 16M ;;
*) ext4 root root ;;
esac

mkfs.vfat -S $sector -C esp.img 16384
mcopy -s -i esp.img esp/EFI ::
start=1 type=uefi
echo 'label: gpt' >table
for part in esp "${parts[@]}"; do
    size=$(($(stat --format=%s "$part.img") >> 20))
    dd if="$part.img" of="$disk" bs=1M seek=$start conv=notrunc,sparse status=none
    echo "start=${start}MiB, size=${size}MiB, type=$type" >>table
    start=$((start + size)) type=linux
done
truncate --size=$((start + 1))M "$disk"
run sfdisk --quiet --sector-size $sector "$disk" <table
[ $sector != 512 ] || head -c 440 "$tools/usr/lib/grub/i386-pc/boot.img" | dd of="$disk" conv=notrunc status=none
