#!/bin/bash
# agent.sh AGENT LIBRARIES FOLDER...: a small initrd with the agent, the shared
# libraries that it needs (as sha256sum lists them), and the folders given.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

agent=$1 libraries=$2
shift 2

install -D "$agent" tree/sbin/rack-agent
while read -r _ library; do
    [ -z "$library" ] || install -D "$library" "tree$library"
done <<<"$libraries"
for folder; do
    cp -r "$folder/." tree/
done
# The folders may have been written under any umask.
chmod -R u=rwX,go=rX tree
pack_small tree "$OUT/agent.cpio.zst"
