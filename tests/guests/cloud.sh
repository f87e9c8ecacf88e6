#!/bin/bash
# cloud.sh QCOW2 SEED RAW MORE: a copy of the tests' cloud image that runs all of Debian's
# own cloud-init settings, looks only for NoCloud, and has the folder SEED as its
# seed. It also gets the files in the folder MORE that it lacks. Run it in a
# mount namespace of its own.
set -euo pipefail
image=$1 seed=$2 raw=$3 more=$4

qemu-img convert -f qcow2 -O raw "$image" "$raw"
start=$(sfdisk --dump "$raw" | sed -n 's/.*[^0-9]1 : start= *\([0-9]*\),.*/\1/p')
mkdir "$raw.root"
mount -o "loop,offset=$((start * 512))" "$raw" "$raw.root"
rm "$raw.root/etc/cloud/cloud.cfg.d/80-quick.cfg"
echo 'datasource_list: [ NoCloud ]' >"$raw.root/etc/cloud/cloud.cfg.d/90_dpkg.cfg"
install -D -m 600 -t "$raw.root/var/lib/cloud/seed/nocloud" "$seed"/*
tar --create --directory="$more" --exclude=./usr/share/{doc,locale,man} . |
    tar --extract --skip-old-files --directory="$raw.root"
umount "$raw.root"
truncate --size=2G "$raw"
