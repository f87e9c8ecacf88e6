#!/bin/sh
# forget-keys BOOT: this system's Ignition config lay there unencrypted, with the keys of its
# volumes. A deleted file stays readable, and a mirror has moved it since, so every free
# block is overwritten.
set -eu
mount -o remount,rw "$1"
filler=$1/rackd-filler
reserve=/sys/fs/ext4/$(basename "$(realpath "$(findmnt -nfo SOURCE "$1")")")/reserved_clusters
reserved=$(cat "$reserve")
trap 'rm -f "$filler"; echo "$reserved" >"$reserve"' EXIT
rm -f "$1/ignition/config.ign" "$filler"
echo 0 >"$reserve"
# Each flush frees blocks that were set aside for the writes before it.
for bytes in 1M 1k 1k 1k; do
    sync -f "$1"
    dd if=/dev/zero of="$filler" bs=$bytes oflag=append conv=notrunc 2>/dev/null || true
done
sync -f "$1"
[ "$(stat -f -c %f "$1")" = 0 ] || { echo "$1 still has free blocks" >&2 && exit 1; }
