#!/bin/bash
# build.sh FOLDER: puts Debian's signed arm64 kernel and a tiny initrd there, as
# `kernel` and `initrd`. They stand in for an arm64 system in boot tests.
here=$(dirname "$0")
# shellcheck source=images/lib/cache.sh
. "$here/../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

folder=${1:?give the folder to fill}
linux=$(linux_packages arm64)
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

install -D "$linux/bin/busybox" "$tree/bin/busybox"
install "$here/init" "$tree/init"
mkdir -p "$folder"
pack_small "$tree" "$folder/initrd"
cp "$linux"/boot/vmlinuz-* "$folder/kernel"
