# shellcheck shell=bash
# What every layer starts with. Changing this file rebuilds them all.

set -euo pipefail

# need PROGRAM PACKAGE
need() {
    command -v "$1" >/dev/null && return
    echo "$1 is missing: install the package $2" >&2
    exit 1
}

# debian ARCH OPTION...: writes a tar archive of Debian 13 to standard output.
debian() {
    local arch=$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    shift
    need mmdebstrap mmdebstrap
    [ "$(id -u)" = 0 ] || need newuidmap uidmap
    if [ ! -r "$keyring" ]; then
        echo "$keyring is missing: install the package debian-archive-keyring" >&2
        exit 1
    fi
    # Clamped file times would make Python discard its compiled modules.
    env -u SOURCE_DATE_EPOCH mmdebstrap --format=tar --architectures="$arch" \
        --aptopt='Acquire::Retries "3"' "$@" trixie - ${RACKD_MIRROR:+"$RACKD_MIRROR"}
}

# pack FOLDER: writes it to standard output as an initramfs that root owns.
pack() {
    need cpio cpio
    (cd "$1" && find . -mindepth 1 -print0 | sort -z |
        cpio --quiet --null --create --format=newc --owner=0:0 --reproducible)
}

# pack_small FOLDER FILE: the same, compressed. Some loaders join initrds with
# no padding, and the kernel reads the next only at a multiple of four bytes.
pack_small() {
    need zstd zstd
    pack "$1" | zstd -q -9 >"$2"
    truncate --size=%4 "$2"
}

# squash SOURCE FILE OPTION...: a file system that is unpacked only where read.
squash() {
    need mksquashfs squashfs-tools
    mksquashfs "$@" -quiet -no-progress -noappend -exit-on-error \
        -comp zstd -Xcompression-level 12 -b 256K
}
