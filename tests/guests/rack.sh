#!/bin/bash
# rack.sh RACKD FOLDER: a `kernel` and an `initrd` that run a rack on VLANs, which
# the host's kernel may lack. FOLDER holds `rackd.toml` and `join-token`.
here=$(dirname "$0")
# shellcheck source=images/lib/cache.sh
. "$here/../../images/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need strip binutils

rackd=${1:?give the daemon} folder=${2:?give the folder to fill}
linux=$(linux_packages amd64)
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

install -D "$linux/bin/busybox" "$tree/bin/busybox"
install "$here/rack.init" "$tree/init"
install --strip "$rackd" "$tree/bin/rackd"
install -m 600 "$folder/rackd.toml" "$folder/join-token" "$tree"
ldd "$rackd" | grep -o '/[^ ]*' | while read -r library; do
    install -D "$library" "$tree$library"
done

# Numbered, since each needs some of those before it.
order=10
for module in virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci \
    virtio-rng failover net_failover virtio_net llc stp garp mrp 8021q bridge; do
    find "$linux/lib/modules" -name "$module.ko" \
        -exec install -D {} "$tree/modules/$((order++))-$module.ko" \;
done

pack "$tree" >"$folder/initrd"
cp "$linux"/boot/vmlinuz-* "$folder/kernel"
