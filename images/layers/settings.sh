#!/bin/bash
# settings.sh IGNITION FOLDER...: a small initrd that starts the RAM system and
# holds its settings. IGNITION is the folder of Ignition's package, or "none".
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

ignition=$1
shift

mkdir tree
for folder; do
    cp -r "$folder/." tree/
done
[ "$ignition" = none ] ||
    install -D "$ignition/usr/lib/dracut/modules.d/30ignition/ignition" tree/ignition/ignition
# The folders may have been written under any umask.
chmod -R u=rwX,go=rX tree
pack_small tree "$OUT/settings.cpio.zst"
