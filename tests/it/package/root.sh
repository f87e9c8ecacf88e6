#!/bin/sh
# root.sh ROOT_CPIO: unpacks Debian into ./root, and makes it look as if systemd
# ran there, with a systemctl that only writes down its orders.
set -eu
cpio --quiet -id <"$1"
unsquashfs -quiet -no-progress -dest root root.squashfs
rm root.squashfs
mkdir -p root/run/systemd/system
mv root/usr/bin/systemctl root/usr/bin/systemctl.real
printf '#!/bin/sh\necho "$*" >>/tmp/orders\n' >root/usr/bin/systemctl
chmod +x root/usr/bin/systemctl
