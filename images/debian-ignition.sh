#!/bin/bash
# Debian that runs from RAM, configured by Ignition.
# shellcheck source=images/lib/cache.sh
. "$(dirname "$0")/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"

ignition=$(layer "Ignition's package" packages amd64 ignition usr/lib/dracut)
ram_system debian-ignition "$ignition"
