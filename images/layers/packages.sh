#!/bin/bash
# packages.sh ARCH PACKAGES PATH...: the named paths out of Debian's packages.
# Nothing in them is run, so any host can do this for any architecture.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

arch=$1 packages=$2
shift 2
components=main
[[ $packages != *firmware-* ]] || components+=,non-free-firmware

debian "$arch" --variant=extract --components="$components" --include="$packages" |
    tar --extract --ignore-zeros --no-same-owner --directory="$OUT" "${@/#/./}"
