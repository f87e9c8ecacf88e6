#!/bin/bash
# tiny.sh ARCH FOLDER: puts Debian's signed kernel and a tiny initrd there, as
# `kernel` and `initrd`. They stand in for a system in tests of the loaders.
here=$(dirname "$0")
# shellcheck source=images/lib/cache.sh
. "$here/../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

arch=${1:?give amd64 or arm64} folder=${2:?give the folder to fill}
linux=$(linux_packages "$arch")
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

install -D "$linux/usr/bin/busybox" "$tree/bin/busybox"
install "$here/tiny.init" "$tree/init"
mkdir -p "$folder"
pack_small "$tree" "$folder/initrd"
cp "$linux"/boot/vmlinuz-* "$folder/kernel"
