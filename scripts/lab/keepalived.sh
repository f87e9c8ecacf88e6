#!/bin/bash
# keepalived.sh: an initrd that adds Debian's keepalived to `debian-live`.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

mkdir debian
debian amd64 --variant=extract --include=keepalived |
    tar --extract --ignore-zeros --no-same-owner --directory=debian --exclude=./dev

# What lies under /settings is laid over the system's root.
root=tree/settings libs=x86_64-linux-gnu
install -D debian/usr/sbin/keepalived $root/usr/sbin/keepalived
install -D -m 644 debian/usr/lib/systemd/system/keepalived.service -t $root/usr/lib/systemd/system
# It does not start without this record of how it was built.
options=$(cd debian && find . -name keepalived.config-opts)
install -D -m 644 "debian/$options" "$root/$options"
# Debian's own loader lists the libraries, whatever the host has.
debian/usr/lib/$libs/ld-linux-x86-64.so.2 --library-path "debian/usr/lib/$libs" \
    --list debian/usr/sbin/keepalived | awk '$3 ~ /^debian\// { print $3 }' |
    grep -vE '/(ld-linux|libc\.|libm\.)' | xargs install -D -m 644 -t $root/usr/lib/$libs
pack_small tree "$OUT/keepalived.cpio.zst"
