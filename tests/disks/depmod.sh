#!/bin/bash
# depmod.sh LINUX: the kernel's modules with their index, which is slow to make.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need depmod kmod

mkdir "$OUT/lib"
cp -al "$1/usr/lib/modules" "$OUT/lib/"
depmod --basedir "$OUT" "$(ls "$OUT/lib/modules")"
