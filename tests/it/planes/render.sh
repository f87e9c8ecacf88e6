#!/bin/sh
# render.sh ROOT_CPIO: has that root's own cloud-init take the NoCloud files in
# `seed`, once for each renderer. What each writes lands in `raw/RENDERER`, and
# in `RENDERER` as it is after the script `boothook`. Run it in a folder that
# holds those two, in mount, UTS, network and PID namespaces of its own,
# since a boot hook stays behind to send the log.
set -eu
exec >&2
cpio --quiet -id <"$1"
mkdir lower root raw
mount -t squashfs -o loop,ro root.squashfs lower
SEED=/var/lib/cloud/seed/nocloud

# fresh NAME: a root whose changes go to the folder NAME.
fresh() {
    ! mountpoint -q root || umount --lazy root
    mkdir -p "$1/dev" "$1${SEED%/*}" "$1.work"
    cp -r seed "$1$SEED"
    cp boothook "$1/"
    touch "$1/dev/null"
    mount -t overlay -o "lowerdir=lower,upperdir=$1,workdir=$1.work" overlay root
    mount --bind /dev/null root/dev/null
    # A link into /run, where nothing is.
    rm root/etc/resolv.conf
    mount -t proc -o ro proc root/proc
    mount -t sysfs -o ro sysfs root/sys
}

# A first boot, as far as the network goes.
fresh boot
cat >root/etc/cloud/cloud.cfg.d/zz-test.cfg <<CONFIG
datasource_list: [ NoCloud ]
datasource: { NoCloud: { fs_label: null } }
preserve_hostname: true
disable_network_activation: true
cloud_init_modules: [ bootcmd ]
system_info: { network: { renderers: [ networkd ] } }
CONFIG
export DEBUG_PROC_CMDLINE=quiet
chroot root cloud-init init --local
chroot root cloud-init init
# Where netplan is installed, cloud-init asks that instead of its own schema.
chroot root jsonschema --instance $SEED/network-config \
    /usr/lib/python3/dist-packages/cloudinit/config/schemas/schema-network-config-v2.json

for pair in netplan:debian networkd:arch network-manager:fedora sysconfig:rhel eni:debian; do
    kind=${pair%:*}
    fresh "$kind"
    chroot root cloud-init devel net-convert --network-data $SEED/network-config --kind yaml \
        --distro "${pair#*:}" --output-kind "$kind" --directory /
    cp -r "$kind" raw/
    case $kind in
    netplan) chroot root netplan generate --root-dir / ;;
    # On Red Hat's systems, NetworkManager is what reads these files.
    sysconfig) printf '[Service]\nExecStart=/bin/true\n' >root/etc/systemd/system/NetworkManager.service ;;
    esac
    chroot root sh /boothook
done
