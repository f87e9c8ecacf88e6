#!/bin/bash
# drivers.sh LINUX FIRMWARE LIST...: an initrd with busybox and the listed
# modules. They lie in a squashfs, so a machine unpacks only those it loads.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need depmod kmod

linux=$1 firmware=$2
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

names=()
while read -r pattern; do
    mapfile -t -O "${#names[@]}" names < <(
        find "all/$modules/kernel" -type f -path "all/$modules/kernel/$pattern" -printf '%f\n'
    )
done < <(grep -hv -e '^#' -e '^$' "$@")
with_dependencies "${names[@]%.ko}" | sort -u >files

chosen=$PWD/chosen/usr
(cd "all/$modules" && xargs cp -l --parents -t "$chosen/$modules" modules.builtin* modules.order) <files
depmod --basedir chosen/usr "$version"

(cd "all/$modules" && xargs modinfo --field firmware) <files | sort -u | while read -r blob; do
    [ ! -f "$firmware/lib/firmware/$blob" ] ||
        install -D -m 644 "$firmware/lib/firmware/$blob" "$chosen/lib/firmware/$blob"
done

squash chosen tree/drivers.squashfs -all-root -no-xattrs
ln -s ../drivers/usr/lib/modules ../drivers/usr/lib/firmware tree/lib/
cp "$linux/bin/busybox" tree/bin/
ln -s busybox tree/bin/sh

# What it takes to mount the squashfs cannot lie inside it.
with_dependencies loop squashfs | nl -n rz -w 2 | while read -r order file; do
    cp "all/$modules/$file" "tree/first/$order-${file##*/}"
done

pack tree >"$OUT/drivers.cpio"
