# shellcheck shell=bash
# The layers that the recipes with a kernel share.

# linux_packages ARCH: Debian's signed kernel, its modules, and busybox.
linux_packages() {
    layer "the $1 kernel's packages" packages "$1" "linux-image-$1,busybox-static" \
        boot usr/lib/modules usr/bin/busybox
}

# firmware_packages: the same files serve every architecture.
firmware_packages() {
    layer "the firmware packages" packages amd64 \
        firmware-bnx2,firmware-bnx2x,firmware-intel-misc,firmware-misc-nonfree,firmware-qlogic,firmware-realtek \
        usr/lib/firmware
}

# drivers_layer ARCH LIST...: the folder of the initrd with those modules.
drivers_layer() {
    local linux firmware
    linux=$(linux_packages "$1")
    firmware=$(firmware_packages)
    shift
    layer "the drivers" drivers "$linux" "$firmware" "${@/#/$IMAGES/modules/}"
}

# drivers ARCH LIST...: reports the kernel, and that initrd.
drivers() {
    local linux drivers
    linux=$(linux_packages "$1")
    drivers=$(drivers_layer "$@")
    echo kernel "$linux"/boot/vmlinuz-*
    echo "initrd $drivers/drivers.cpio"
}

# ram_system NAME IGNITION: reports all of a Debian that runs from RAM.
ram_system() {
    local root settings
    drivers amd64 hardware system
    root=$(layer "Debian's root file system" root)
    settings=$(layer "the settings" settings "$2" \
        "$IMAGES/files/early" "$IMAGES/files/system" "$IMAGES/files/$1")
    echo "initrd $root/root.cpio"
    echo "initrd $settings/settings.cpio.zst"
}
