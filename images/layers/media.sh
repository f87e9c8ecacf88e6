#!/bin/bash
# media.sh AMD64 ARM64: two CDs for BMCs, from the folders of the loaders' packages.
# Under UEFI one starts iPXE, and the other shim and GRUB. Under BIOS both start iPXE.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

amd64=$1/usr/lib arm64=$2/usr/lib

# blank DIALECT FILE: room for a script, which the rack fills in for each node.
# See src/boot/medium.rs.
blank() {
    printf '%-4096s' "rackd-medium:$1" >"$2"
}

# cd_image NAME: makes the folder esp into a FAT image, and that and the folder cd into a CD.
cd_image() {
    local kib
    kib=$(du -sk --apparent-size esp | cut -f1)
    rm -f cd/esp.img
    mformat -i cd/esp.img -C -h 64 -s 32 -t $((kib / 1024 + 2)) ::
    mcopy -i cd/esp.img -s esp/* ::
    xorriso -as mkisofs -quiet -volid RACKD -J -r -o "$OUT/$1" \
        -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table \
        -eltorito-alt-boot -e esp.img -no-emul-boot cd
    rm -r esp
}

mkdir cd
xorriso -osirrox on -indev "$amd64/ipxe/ipxe.iso" \
    -extract /isolinux.bin cd/isolinux.bin -extract /ldlinux.c32 cd/ldlinux.c32
chmod u+w cd/*
cp "$amd64/ipxe/ipxe.lkrn" cd/ipxe.krn
echo 'DEFAULT ipxe.krn initrd=script' >cd/isolinux.cfg
blank ipxe cd/script

# snponly.efi drives only the NIC that it was loaded from.
mkdir -p esp/EFI/BOOT
cp "$amd64/ipxe/ipxe-amd64.efi" esp/EFI/BOOT/BOOTX64.EFI
cp "$amd64/ipxe/ipxe-arm64.efi" esp/EFI/BOOT/BOOTAA64.EFI
blank ipxe esp/autoexec.ipxe
cd_image media.iso

mkdir -p esp/EFI/BOOT cd/grub
cp "$amd64/shim/shimx64.efi.signed" esp/EFI/BOOT/BOOTX64.EFI
cp "$arm64/shim/shimaa64.efi.signed" esp/EFI/BOOT/BOOTAA64.EFI
cp "$amd64/grub/x86_64-efi-signed/grubnetx64.efi.signed" esp/EFI/BOOT/grubx64.efi
cp "$arm64/grub/arm64-efi-signed/grubnetaa64.efi.signed" esp/EFI/BOOT/grubaa64.efi
blank grub cd/grub/grub.cfg
cd_image media-signed.iso
