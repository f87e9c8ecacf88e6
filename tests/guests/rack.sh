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
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

install -D "$IMAGES/files/early/sbin/prepare" "$tree/sbin/prepare"
install "$here/rack.init" "$tree/init"
install -D --strip "$rackd" "$tree/bin/rackd"
install -m 600 "$folder/rackd.toml" "$folder/join-token" "$tree"
ldd "$rackd" | grep -o '/[^ ]*' | while read -r library; do
    install -D "$library" "$tree$library"
done

parts=$(drivers amd64 hardware system)
cp "$(sed -n 's/^kernel //p' <<<"$parts")" "$folder/kernel"
cp "$(sed -n 's/^initrd //p' <<<"$parts")" "$folder/initrd"
pack "$tree" >>"$folder/initrd"
