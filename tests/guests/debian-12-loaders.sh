#!/bin/bash
# A layer with Debian 12's signed shim and network GRUB, which has no HTTP.
# Run by itself, it builds that layer and prints its folder.
if [ -z "${OUT:-}" ]; then
    here=$(cd "$(dirname "$0")" && pwd)
    # shellcheck source=images/lib/cache.sh
    . "$here/../../images/lib/cache.sh"
    exec 3>&2
    layer "Debian 12's loaders" "$here/debian-12-loaders.sh"
    exit
fi
set -euo pipefail

mmdebstrap --format=tar --variant=extract --architectures=amd64 --aptopt='Acquire::Retries "3"' \
    --include=shim-signed,grub-efi-amd64-signed bookworm - ${RACKD_MIRROR:+"$RACKD_MIRROR"} |
    tar --extract --ignore-zeros --no-same-owner ./usr/lib/shim ./usr/lib/grub/x86_64-efi-signed
cp usr/lib/shim/shimx64.efi.signed "$OUT/shimx64.efi"
cp usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed "$OUT/grubx64.efi"
