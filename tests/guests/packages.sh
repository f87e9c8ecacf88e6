#!/bin/bash
# packages.sh PACKAGES PATH...: prints a folder that has these paths out of Debian 13's
# packages, whatever the host runs.
# shellcheck source=images/lib/cache.sh
. "$(dirname "$0")/../../images/lib/cache.sh"
exec 3>&2

layer "$1" packages amd64 "$@"
