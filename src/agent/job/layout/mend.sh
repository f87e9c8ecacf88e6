# shellcheck shell=sh
# Makes an image able to assemble its layout. It runs inside the image, which sees no disk.
#
#   install    gets the programs that are missing, and prints `new` if there were any
#   initramfs  makes each kernel's initramfs able to assemble the root, and checks it
#
# NEEDS       what any volume needs, out of: raid lvm crypt tpm xfs
# ROOT_NEEDS  the same for the root
# DRIVERS     the kernel modules of any volume, and ROOT_DRIVERS those of the root
# PROXY       the rack's package proxy, or nothing
# RENEW       not empty if an initramfs is stale, whatever it holds
# KNOWN       not empty if each is known to hold what the root needs
set -eu

refuse() {
    echo "$*" >&2
    exit 1
}

# quietly COMMAND...: shows its last lines only if it fails.
quietly() {
    "$@" >/tmp/log 2>&1 </dev/null || refuse "$1 failed in the image: $(tail -n 3 /tmp/log | cut -c 1-100)"
}

among() {
    case " $2 " in *" $1 "*) ;; *) return 1 ;; esac
}

kernels() {
    for kernel in /boot/vmlinuz-*; do
        [ ! -d "/lib/modules/${kernel#*/vmlinuz-}" ] || echo "${kernel#*/vmlinuz-}"
    done
}

# want PACKAGE FILE...: notes the package, unless the image has one of the files.
want() {
    package=$1
    shift
    for file; do
        [ ! -e "$file" ] && [ ! -e "/usr$file" ] || return 0
    done
    missing="$missing $package"
}

find_missing() {
    missing=
    ! among raid "$NEEDS" || want mdadm /sbin/mdadm
    ! among lvm "$NEEDS" || want lvm2 /sbin/lvm
    ! among xfs "$NEEDS" || want xfsprogs /sbin/xfs_repair
    if among crypt "$NEEDS"; then
        want cryptsetup /sbin/cryptsetup
        want systemd-cryptsetup /lib/systemd/system-generators/systemd-cryptsetup-generator
    fi
    if among tpm "$NEEDS"; then
        want clevis-tpm2 /bin/clevis-encrypt-tpm2
        want clevis-systemd /lib/systemd/system/clevis-luks-askpass.path
    fi
    [ -n "$ROOT_NEEDS" ] || return 0
    if [ "$maker" = dracut ]; then
        ! among tpm "$ROOT_NEEDS" || want clevis-dracut /lib/dracut/modules.d/*clevis-pin-tpm2
    else
        want initramfs-tools /sbin/mkinitramfs
        ! among crypt "$ROOT_NEEDS" || want cryptsetup-initramfs /share/initramfs-tools/hooks/cryptroot
        ! among tpm "$ROOT_NEEDS" || want clevis-initramfs /share/initramfs-tools/hooks/clevis
    fi
}

install() {
    for version in $(kernels); do
        for driver in $DRIVERS; do
            modprobe --set-version "$version" --show-depends "$driver" >/dev/null 2>&1 ||
                refuse "the image's kernel $version lacks $driver: use an image with a kernel for servers"
        done
    done
    find_missing
    [ -n "$missing" ] || return 0
    command -v apt-get >/dev/null ||
        refuse "the image lacks$missing, and only apt is asked for packages: use an image that has them"
    [ -n "$PROXY" ] ||
        refuse "the image lacks$missing: list its mirrors under [packages], or use an image that has them"

    # The proxy takes no https. apt checks signatures either way.
    cp -a /etc/apt /run/apt
    find /run/apt/sources.list* /run/apt/mirrors -type f \
        -exec sed -i -e 's|https://|http://|' -e 's|/etc/apt/mirrors|/run/apt/mirrors|' {} + 2>/dev/null || true
    mkdir -p /tmp/lists/partial /tmp/cache/archives/partial
    set -- --yes -qq --no-install-recommends --no-remove -o Dir::Etc=/run/apt -o Dir::State::Lists=/tmp/lists \
        -o Dir::Cache=/tmp/cache -o "Acquire::http::Proxy=$PROXY/" -o Acquire::Languages=none -o Dpkg::Use-Pty=0 \
        -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Options::=--force-confold
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    # A repository outside the site's mirrors fails, and may not be needed.
    apt-get "$@" update >/tmp/update.log 2>&1 || true
    # shellcheck disable=SC2086 # They are words.
    apt-get "$@" install $missing >/tmp/log 2>&1 </dev/null ||
        refuse "the image lacks$missing, and apt could not get them through [packages]:" \
            "$(grep -hm 1 -e '^E:' -e '^W: Failed' /tmp/update.log /tmp/log | cut -c 1-110)"
    find_missing
    [ -z "$missing" ] || refuse "the image still lacks the files of$missing"
    echo new
}

# lacking FILE VERSION: prints what the root needs, and this initramfs does not hold.
lacking() {
    if [ "$maker" = dracut ]; then lsinitrd "$1"; else lsinitramfs "$1"; fi 2>/dev/null |
        cat - "/lib/modules/$2/modules.builtin" >/tmp/listing
    for need in $ROOT_NEEDS $ROOT_DRIVERS; do
        case $need in
        raid) pattern='bin/mdadm$' ;;
        lvm) pattern='bin/lvm$' ;;
        crypt) pattern='cryptsetup$' ;;
        tpm) pattern='bin/clevis-decrypt-tpm2$' ;;
        *) pattern="/$need\\.ko" ;;
        esac
        grep -q "$pattern" /tmp/listing || printf ' %s' "$need"
    done
}

initramfs() {
    # It would hide every volume that it does not list.
    rm -f /etc/lvm/devices/system.devices
    ! among tpm "$NEEDS" || quietly systemctl enable clevis-luks-askpass.path
    [ -n "$ROOT_NEEDS" ] || return 0
    [ -n "$(kernels)" ] || refuse "the image has no kernel in /boot, so its initramfs cannot be checked"
    for version in $(kernels); do
        file=/boot/initrd.img-$version
        [ -e "$file" ] || file=/boot/initramfs-$version.img
        [ -e "$file" ] || refuse "the image's kernel $version has no initramfs, which must assemble the root"
        if [ "$maker" = dracut ]; then
            quietly dracut --force --no-hostonly "$file" "$version"
        elif [ -n "$RENEW" ] || { [ -z "$KNOWN" ] && [ -n "$(lacking "$file" "$version")" ]; }; then
            quietly update-initramfs -u -k "$version"
        else
            continue
        fi
        lacks=$(lacking "$file" "$version")
        [ -z "$lacks" ] || refuse "the image's initramfs could not assemble the root: even made anew, it lacks$lacks"
    done
}

maker=initramfs-tools
[ -e /usr/sbin/mkinitramfs ] || ! command -v dracut >/dev/null || maker=dracut
"$1"
