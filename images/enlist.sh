#!/bin/bash
# enlist.sh ARCH AGENT static|dynamic: the kernel, its drivers and the agent.
# shellcheck source=images/lib/cache.sh
. "$(dirname "$0")/lib/cache.sh"
# shellcheck source=images/lib/linux.sh
. "$IMAGES/lib/linux.sh"

arch=$1 agent=$2 linking=$3

# The agent was linked against this host's libraries, not against Debian's.
libraries=
if [ "$linking" = dynamic ]; then
    needed=$(env -u LD_LIBRARY_PATH -u LD_PRELOAD ldd "$agent")
    if grep 'not found' <<<"$needed" >&2; then
        echo "this host lacks libraries that $agent needs: build it here, or link it statically" >&2
        exit 1
    fi
    libraries=$(grep -o '/[^ ]*' <<<"$needed" | xargs sha256sum)
fi

drivers "$arch" hardware install
top=$(layer "the agent's initrd" agent "$agent" "$libraries" \
    "$IMAGES/files/early" "$IMAGES/files/enlist")
echo "initrd $top/agent.cpio.zst"

linux=$(linux_packages "$arch")
# On arm64, a NIC often sits behind buses and PHYs whose drivers its id does not tell.
if [ "$arch" = amd64 ]; then
    all=$(drivers_layer "$arch" hardware install)
    stages=$(layer "the first stages" stages "$linux" "$all" \
        "$IMAGES/modules/first-stages" "$IMAGES/files/first-stage")
    for file in "$stages"/*; do
        echo "file ${file##*/} $file"
    done
fi

programs=$(layer "the packages for layouts" packages "$arch" \
    cryptsetup-bin,e2fsprogs,lvm2,mdadm,xfsprogs usr/sbin usr/lib)
tools=$(layer "the tools for layouts" tools "$linux" "$programs" \
    "sbin/mdadm sbin/lvm sbin/cryptsetup sbin/mke2fs sbin/mkfs.xfs" "$IMAGES/modules/layouts")
echo "file disk-tools $tools/tools.squashfs"

programs=$(layer "the packages for steps" packages "$arch" \
    bash,jq,smartmontools,stressapptest,util-linux usr/bin usr/sbin usr/lib)
tools=$(layer "the tools for steps" tools "$linux" "$programs" \
    "bin/bash bin/jq bin/setpriv bin/stressapptest bin/unshare sbin/smartctl" "$IMAGES/files/steps")
echo "file step-tools $tools/tools.squashfs"
