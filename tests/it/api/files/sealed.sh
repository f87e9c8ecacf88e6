#!/bin/sh
# Runs a program with an empty /run and nothing on its PATH. It is for
# `ip netns exec`, which gives it mounts of its own.
set -eu
[ "$(readlink /proc/self/ns/mnt)" != "$(readlink "/proc/$PPID/ns/mnt")" ]
mount --no-mtab -t tmpfs sealed /run
exec env PATH=/run "$@"
