#!/bin/bash
# The programs that firmware fetches first: iPXE, and the signed shim and GRUB.
# shellcheck source=images/lib/cache.sh
. "$(dirname "$0")/lib/cache.sh"

amd64=$(layer "the amd64 loaders' packages" packages amd64 ipxe,shim-signed,grub-efi-amd64-signed \
    usr/lib/ipxe usr/lib/shim usr/lib/grub/x86_64-efi-signed)
arm64=$(layer "the arm64 loaders' packages" packages arm64 shim-signed,grub-efi-arm64-signed \
    usr/lib/shim usr/lib/grub/arm64-efi-signed)

echo "file undionly.kpxe $amd64/usr/lib/ipxe/undionly.kpxe"
echo "file snponly.efi $amd64/usr/lib/ipxe/snponly.efi"
# Debian has no snponly for arm64. This build has that driver among its own.
echo "file snponly-arm64.efi $amd64/usr/lib/ipxe/ipxe-arm64.efi"
echo "file shimx64.efi $amd64/usr/lib/shim/shimx64.efi.signed"
echo "file shimaa64.efi $arm64/usr/lib/shim/shimaa64.efi.signed"
# The second name tells a rack that this GRUB has HTTP.
for name in '' -http; do
    echo "file grubx64$name.efi $amd64/usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed"
    echo "file grubaa64$name.efi $arm64/usr/lib/grub/arm64-efi-signed/grubnetaa64.efi.signed"
done

# Only nodes with `power.boot = "media"` need these, and a rack tells when they are missing.
if command -v xorriso >/dev/null && command -v mformat >/dev/null; then
    media=$(layer "the virtual media" media "$amd64" "$arm64")
    echo "file media.iso $media/media.iso"
    echo "file media-signed.iso $media/media-signed.iso"
    # These names tell a rack which shims are on the signed one.
    echo "file shimx64-media.efi $amd64/usr/lib/shim/shimx64.efi.signed"
    echo "file shimaa64-media.efi $arm64/usr/lib/shim/shimaa64.efi.signed"
else
    echo "say leaving out the virtual media, which need the packages mtools and xorriso"
fi
