#!/bin/bash
# root.sh: Debian with systemd, sshd and cloud-init, as a squashfs inside an
# initrd. It has no kernel, no identity and no settings of ours: those come in
# other initrds, so that changing them does not repeat this slow step.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need cpio cpio
need mksquashfs squashfs-tools

packages=(
    systemd-sysv systemd-resolved udev dbus kmod login
    openssh-server sudo curl ca-certificates iproute2 netbase tzdata e2fsprogs
    cloud-init netplan.io
)

mkdir tree
# shellcheck disable=SC2016 # mmdebstrap gives each hook the new root as $1.
debian amd64 --variant=apt --include="${packages[*]}" \
    --dpkgopt='path-exclude=/usr/lib/udev/hwdb.d/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/info/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*/*' \
    --dpkgopt='path-exclude=/usr/share/man/*/*' \
    --customize-hook='rm -f "$1"/etc/ssh/ssh_host_* "$1"/var/lib/dbus/machine-id' \
    --customize-hook='chroot "$1" systemctl enable systemd-networkd' \
    --customize-hook='echo localhost >"$1"/etc/hostname' \
    --customize-hook='ln -sf ../run/systemd/resolve/stub-resolv.conf "$1"/etc/resolv.conf' |
    squash - tree/root.squashfs -tar -no-xattrs -root-mode 755 -root-uid 0 -root-gid 0
pack tree >"$OUT/root.cpio"
