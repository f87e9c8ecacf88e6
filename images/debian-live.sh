#!/bin/bash
# Debian that runs from RAM, configured by cloud-init.
# shellcheck source=images/lib/cache.sh
. "$(dirname "$0")/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"

ram_system debian-live none
