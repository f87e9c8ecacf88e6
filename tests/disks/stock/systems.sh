#!/bin/bash
# systems.sh ROOT LINUX MODULES: the trees `debian` and `server`, and the repository
# `packages`, which holds the difference.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

root=$1 linux=$2 modules=$3
version=$(ls "$linux/usr/lib/modules")

# inside COMMAND...: runs it in the tree, with this host's way to the packages.
inside() {
    # shellcheck disable=SC2016 # The inner shell expands it.
    unshare --mount sh -ec 'mount -t proc proc tree/proc; mount --rbind /dev tree/dev
        mount -t tmpfs tmpfs tree/run; mkdir -p tree/run/systemd/resolve
        cp /etc/resolv.conf tree/run/systemd/resolve/stub-resolv.conf
        DEBIAN_FRONTEND=noninteractive chroot tree "$@"' sh "$@"
}

apt() {
    inside apt-get --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "$@"
}

# keep NAME: gives the tree an initramfs, and stores it without what apt has fetched.
keep() {
    inside update-initramfs -c -k "$version"
    cp -a tree "$OUT/$1"
    find "$OUT/$1"/var/{cache/apt,lib/apt/lists} -type f -delete
    rm tree/boot/initrd.img-*
}

cpio --quiet --extract <"$root/root.cpio"
unsquashfs -quiet -no-progress -dest tree root.squashfs
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin tree/usr/sbin/policy-rc.d
apt update
apt install initramfs-tools busybox zstd fdisk

# Only the modules that a lab VM can use, which keeps the initramfs small.
modprobe --dirname "$modules" --set-version "$version" --config /dev/null --show-depends --all \
    virtio_pci virtio_blk virtio_net virtio-rng crc32c_generic efivarfs autofs4 ext4 xfs vfat \
    nls_ascii nls_cp437 raid0 raid1 raid10 raid456 dm-crypt xts aesni-intel |
    sed -n 's|^insmod .*/\(kernel/[^ ]*\)\.xz.*|\1|p' | sort -u | while read -r file; do
    mkdir -p "tree/usr/lib/modules/$version/${file%/*}"
    xz --decompress <"$linux/usr/lib/modules/$version/$file.xz" >"tree/usr/lib/modules/$version/$file"
done
cp "$linux/usr/lib/modules/$version"/modules.{builtin*,order} "tree/usr/lib/modules/$version/"
cp "$linux"/boot/{vmlinuz,config}-* tree/boot/
inside depmod "$version"
echo COMPRESSLEVEL=1 >tree/etc/initramfs-tools/conf.d/quick
keep debian

mkdir "$OUT/packages"
rm -f tree/var/cache/apt/archives/*.deb
wanted=(mdadm lvm2 cryptsetup-initramfs systemd-cryptsetup clevis-{initramfs,systemd,tpm2} xfsprogs)
apt install --download-only "${wanted[@]}"
for package in tree/var/cache/apt/archives/*.deb; do
    name=$(dpkg-deb --field "$package" Package).deb
    cp "$package" "$OUT/packages/$name"
    dpkg-deb --field "$package"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$package")" \
        "$(sha256sum <"$package" | cut -d ' ' -f 1)"
done >"$OUT/packages/Packages"
apt install "${wanted[@]}"
keep server
