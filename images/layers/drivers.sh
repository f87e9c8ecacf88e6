#!/bin/bash
# drivers.sh LINUX FIRMWARE LIST...: an initrd with busybox and the listed
# modules. They lie in a squashfs, so a machine unpacks only those it loads.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need depmod kmod
need xz xz-utils
need mksquashfs squashfs-tools

linux=$1/usr firmware=$2/usr
shift 2
version=$(ls "$linux/lib/modules")
modules=lib/modules/$version

mkdir -p all/lib/modules "chosen/usr/$modules" chosen/usr/lib/firmware tree/{bin,lib,first}
cp -al "$linux/$modules" all/lib/modules/
depmod --basedir all "$version"

# with_dependencies NAME...: their files, in an order in which they can load.
with_dependencies() {
    modprobe --dirname all --set-version "$version" --config /dev/null --show-depends --all "$@" |
        sed -n 's|^insmod .*/\(kernel/[^ ]*\).*|\1|p'
}

mapfile -t patterns < <(grep -hv -e '^#' -e '^$' "$@")

# listed PATH: whether the last pattern that matches it asks for it.
listed() {
    local pattern verdict=1
    # shellcheck disable=SC2053 # The lists hold patterns.
    for pattern in "${patterns[@]}"; do
        if [[ $1 == $pattern ]]; then
            verdict=0
        elif [[ -$1 == $pattern ]]; then
            verdict=1
        fi
    done
    return $verdict
}

names=()
while read -r file; do
    ! listed "$file" || names+=("${file##*/}")
done < <(find "all/$modules/kernel" -name '*.ko.xz' -printf '%P\n' | sed 's/\.xz$//')
with_dependencies "${names[@]%.ko}" | sort -u >files

chosen=$PWD/chosen/usr
(cd "all/$modules" && xargs cp -l --parents -t "$chosen/$modules" modules.builtin* modules.order) <files
# The squashfs packs them tighter together, and the kernel unpacks them only once.
find "$chosen/$modules" -name '*.ko.xz' -print0 | xargs -0 xz --decompress --force
depmod --basedir chosen/usr "$version"

find "$chosen/$modules" -name '*.ko' -print0 | xargs -0 modinfo --field firmware | sort -u | while read -r blob; do
    if [ -f "$firmware/lib/firmware/$blob" ] && listed "firmware/$blob"; then
        install -D -m 644 "$firmware/lib/firmware/$blob" "$chosen/lib/firmware/$blob"
    fi
done

# All of it is fetched, often by TFTP, and little is read: xz makes it smallest.
mksquashfs chosen tree/drivers.squashfs -quiet -no-progress -exit-on-error \
    -all-root -no-xattrs -comp xz -b 256K
ln -s ../drivers/usr/lib/modules ../drivers/usr/lib/firmware tree/lib/
cp "$linux/bin/busybox" tree/bin/
ln -s busybox tree/bin/sh

# What it takes to mount the squashfs cannot lie inside it.
with_dependencies loop squashfs | nl -n rz -w 2 | while read -r order file; do
    xz --decompress <"all/$modules/$file" >"tree/first/$order-$(basename "$file" .xz)"
done

pack tree >"$OUT/drivers.cpio"
