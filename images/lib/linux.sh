# shellcheck shell=bash
# The layers that the recipes with a kernel share. Each prints its folder.

# linux_packages ARCH: Debian's signed kernel, its modules, and busybox.
linux_packages() {
    layer "the $1 kernel's packages" packages "$1" "linux-image-$1,busybox-static" \
        boot lib/modules bin/busybox
}

# firmware_packages: the same files serve every architecture.
firmware_packages() {
    layer "the firmware packages" packages amd64 \
        firmware-bnx2,firmware-bnx2x,firmware-misc-nonfree,firmware-qlogic,firmware-realtek \
        lib/firmware
}
