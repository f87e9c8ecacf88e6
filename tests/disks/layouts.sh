# shellcheck shell=bash disable=SC2034,SC2154 # disk.sh sets and reads those variables.
# How each kind of disk is laid out. Nothing is mounted or activated, so the
# host's kernel needs none of these file systems, nor device-mapper.
#
#   cloud, ignition  Ubuntu's: ext4, with the root numbered 1 and lying last
#   4k               the same, in sectors of 4096 bytes, and only for UEFI
#   xfs              Rocky's, with every feature of XFS that Linux 6.12 has
#   xfs-too-new      with a feature of Linux 6.13 too, and an empty root
#   lvm              Rocky's other one: XFS on a logical volume
#   btrfs            Fedora's: compressed subvolumes for /, /home and /var

# Where each partition starts, in MiB, and their numbers. XFS needs 300 MiB.
BIOS=1 ESP=5 BOOT=45 ROOT=109 END=700
numbers=(1 2 3 4) sector=512 boot_kind=ext4 boot_label=BOOT root_type=linux
case $kind in
cloud) numbers=(14 15 16 1) drivers=(ext4) ;;
ignition) numbers=(14 15 16 1) drivers=(ext4) boot_label=boot ;;
4k) numbers=(14 15 16 1) drivers=(ext4 nvme) sector=4096 ;;
xfs | xfs-too-new) ROOT=345 END=1000 boot_kind=xfs drivers=(xfs) ;;
lvm) ROOT=345 END=1000 boot_kind=xfs drivers=(xfs dm-mod) root_type=lvm ;;
btrfs) END=1000 drivers=(btrfs) ;;
*) echo "there is no kind of disk called $kind" >&2 && exit 1 ;;
esac
XFS_FEATURES=(-m 'finobt=1,rmapbt=1,reflink=1,inobtcount=1,bigtime=1' -i 'sparse=1,nrext64=1,exchange=1' -n parent=1)

# run PATH ARGUMENT...: a program of Debian 13's, with its own libraries.
libraries=$tools/usr/lib/x86_64-linux-gnu
run() {
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "${1##*/}" "$tools/usr/$1" "${@:2}"
}

# carry PATH FOLDER: puts such a program in a tree, with the libraries that it lacks.
carry() {
    install -D "$tools/usr/$1" "$2/$1"
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --list "$tools/usr/$1" |
        grep -o "$libraries/[^ ]*" | while read -r library; do
        [ -e "$2${library#"$tools"}" ] || install -D "$library" "$2${library#"$tools"}"
    done
}

# root_on SOURCE KIND OPTIONS: tells the kernel and the system where the root is.
root_on() {
    sed -i "s|root=[^ ]*|root=$1 rootflags=$3|" boot/grub/grub.cfg
    echo "$1 / $2 $3 0 0" >root/etc/fstab
}

# Changes the trees, before the initramfs is packed.
prepare_layout() {
    case $kind in
    xfs*)
        root_on LABEL=rocky xfs defaults
        carry sbin/xfs_growfs root
        ;;
    lvm)
        root_on /dev/mapper/rocky-lvroot xfs defaults
        carry sbin/xfs_growfs root
        carry sbin/lvm initrd
        mkdir initrd/lib64
        ln -s /usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 initrd/lib64/
        ;;
    btrfs)
        root_on LABEL=fedora btrfs compress=zstd:1,subvol=root
        for name in home var; do
            echo "LABEL=fedora /$name btrfs compress=zstd:1,subvol=$name 0 0" >>root/etc/fstab
        done
        carry bin/btrfs root
        ;;
    esac
}

# prototype FOLDER: lists what it holds, in the form that mkfs.xfs copies from.
prototype() {
    local type mode owner group name target flags
    find "$1" -mindepth 1 -maxdepth 1 ! -name '* *' -printf '%y %#05m %U %G %f %l\n' |
        while read -r type mode owner group name target; do
            flags=--
            ((!(mode & 04000))) || flags=u-
            ((!(mode & 02000))) || flags=${flags:0:1}g
            case $type in
            f) echo "$name -$flags${mode: -3} $owner $group $1/$name" ;;
            l) echo "$name l--777 $owner $group $target" ;;
            d) echo "$name d$flags${mode: -3} $owner $group" && prototype "$1/$name" ;;
            esac
        done
    echo '$'
}

# make_xfs FILE FOLDER OPTION...
make_xfs() {
    # The copies get new times, so Python is told not to compare them (PEP 552).
    # shellcheck disable=SC2016 # That is Perl.
    find "$2" -name '*.pyc' -print0 |
        xargs -0 perl -e 'for (@ARGV) { open F, "+<", $_ or die; seek F, 4, 0; print F "\1"; close F }'
    { printf 'none\n0 0\nd--755 0 0\n' && prototype "$2"; } >listing
    run sbin/mkfs.xfs -q -p listing "${@:3}" "$1"
}

# Makes root.img a volume group with one logical volume, which fills its end.
make_group() {
    local device
    device=$(losetup --find --show root.img)
    exec 4<"$device"
    # It goes away when the descriptor is closed, however this ends.
    losetup --detach "$device"
    for command in "vgcreate rocky $device" 'lvcreate -an -Zn -l 100%FREE -n lvroot rocky'; do
        # shellcheck disable=SC2086 # Its words are the arguments.
        LVM_SYSTEM_DIR=$PWD/lvm run sbin/lvm $command --devices "$device" --driverloaded n --nolocking 4<&-
    done
    exec 4<&-
}

# put FILE BYTE: writes FILE into the disk there.
put() {
    dd if="$1" of=raw bs=64K seek="$2" oflag=seek_bytes conv=notrunc,sparse status=none
}

make_root() {
    truncate --size=$((END - ROOT))M root.img
    case $kind in
    xfs) make_xfs root.img root -L rocky "${XFS_FEATURES[@]}" ;;
    xfs-too-new) run sbin/mkfs.xfs -q -L rocky "${XFS_FEATURES[@]}" -m metadir=1 root.img ;;
    lvm)
        make_group
        # Extents have 4 MiB, and start after the first MiB.
        truncate --size=$(((END - ROOT - 1) / 4 * 4))M volume.img
        make_xfs volume.img root
        put volume.img $(((ROOT + 1) << 20))
        ;;
    btrfs)
        mkdir top
        mv root/{home,var} top/
        mkdir root/{home,var}
        mv root top/
        run sbin/mkfs.btrfs -q -L fedora --rootdir top --compress zstd:1 --subvol={root,home,var} root.img
        ;;
    *) mke2fs -q -F -t ext4 -b 4096 -L cloudimg-rootfs -d root root.img ;;
    esac
    # mkfs.btrfs enlarges a file that it finds too small.
    [ "$(stat -c %s root.img)" = $(((END - ROOT) << 20)) ] || { echo "the root has outgrown END" >&2 && exit 1; }
    put root.img $((ROOT << 20))
}

# Makes the file `raw` from the trees.
lay_out() {
    truncate --size=$((END + 1))M raw
    run sbin/sfdisk --quiet --sector-size $sector raw <<TABLE
label: gpt
raw${numbers[0]}: start=${BIOS}MiB, size=$((ESP - BIOS))MiB, type=21686148-6449-6E6F-744E-656564454649
raw${numbers[1]}: start=${ESP}MiB, size=$((BOOT - ESP))MiB, type=uefi
raw${numbers[2]}: start=${BOOT}MiB, size=$((ROOT - BOOT))MiB, type=BC13C2FF-59E6-4262-A352-B275FD6F7172
raw${numbers[3]}: start=${ROOT}MiB, size=$((END - ROOT))MiB, type=$root_type
TABLE
    mkfs.vfat -n UEFI -F 16 -S $sector -s $((4096 / sector)) -C esp.img $(((BOOT - ESP) * 1024))
    mcopy -s -i esp.img esp/EFI ::
    put esp.img $((ESP << 20))

    truncate --size=$((ROOT - BOOT))M boot.img
    if [ $boot_kind = xfs ]; then
        make_xfs boot.img boot
    else
        mke2fs -q -F -t ext4 -b 4096 -L $boot_label -d boot boot.img
    fi
    put boot.img $((BOOT << 20))
    make_root
    [ $sector = 512 ] || return 0

    # What grub-bios-setup does: each stage is told the sector of the next.
    run bin/grub-mkimage --directory="$tools/usr/lib/grub/i386-pc" --format=i386-pc --output=core.img \
        --prefix="(,gpt${numbers[2]})/grub" biosdisk part_gpt ${boot_kind/ext4/ext2} normal linux test
    head -c 440 "$tools/usr/lib/grub/i386-pc/boot.img" >mbr.img
    printf '\x00\x08' | dd of=mbr.img bs=1 seek=92 conv=notrunc status=none
    printf '\x01\x08' | dd of=core.img bs=1 seek=500 conv=notrunc status=none
    put mbr.img 0
    put core.img $((BIOS << 20))
}
