#!/bin/bash
# containerd.sh SYSTEMS LINUX MODULES: the tree `debian` with containerd as Debian sets it
# up, and with HAProxy and keepalived in a repository of its own, still to be installed.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

systems=$1 linux=$2 modules=$3
version=$(ls "$linux/usr/lib/modules")

apt() {
    # shellcheck disable=SC2016 # The inner shell expands it.
    unshare --mount sh -ec 'mount -t proc proc tree/proc; mount --rbind /dev tree/dev
        mount -t tmpfs tmpfs tree/run; mkdir -p tree/run/systemd/resolve
        cp /etc/resolv.conf tree/run/systemd/resolve/stub-resolv.conf
        DEBIAN_FRONTEND=noninteractive chroot tree "$@"' sh \
        apt-get --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "$@"
}

cp -a "$systems/debian" tree
apt update
apt install containerd containernetworking-plugins iptables procps
# Where the kubelet's own package puts them. The rest would only take time to write.
mkdir -p tree/opt/cni/bin
mv tree/usr/lib/cni/{host-local,loopback,portmap,ptp} tree/opt/cni/bin/
rm -r tree/usr/lib/cni

rm -f tree/var/cache/apt/archives/*.deb
apt install --download-only haproxy keepalived
mkdir tree/srv/packages
for package in tree/var/cache/apt/archives/*.deb; do
    name=$(dpkg-deb --field "$package" Package).deb
    cp "$package" "tree/srv/packages/$name"
    dpkg-deb --field "$package"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$package")" \
        "$(sha256sum <"$package" | cut -d ' ' -f 1)"
done >tree/srv/packages/Packages
find tree/var/{cache/apt,lib/apt/lists} -type f -delete

modprobe --dirname "$modules" --set-version "$version" --config /dev/null --show-depends --all \
    overlay br_netfilter veth nf_conntrack_netlink nft_{compat,chain_nat} ip_tables ipt_REJECT ip6t_REJECT \
    xt_{addrtype,comment,conntrack,mark,MASQUERADE,multiport,nat,nfacct,statistic,tcpudp} |
    sed -n 's|^insmod .*/\(kernel/[^ ]*\)\.xz.*|\1|p' | sort -u | while read -r file; do
    mkdir -p "tree/usr/lib/modules/$version/${file%/*}"
    xz --decompress <"$linux/usr/lib/modules/$version/$file.xz" >"tree/usr/lib/modules/$version/$file"
done
chroot tree depmod "$version"
mv tree "$OUT/debian"
