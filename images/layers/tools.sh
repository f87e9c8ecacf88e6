#!/bin/bash
# tools.sh LINUX PACKAGES PROGRAMS FOLDER: a squashfs with these programs and the
# folder's files, or for a file in place of the folder, the kernel modules that it
# lists. The agent fetches it only for a job that needs it, and runs the programs
# with it as their root.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need depmod kmod
need xz xz-utils

linux=$1/usr packages=$2/usr programs=$3 extra=$4
version=$(ls "$linux/lib/modules")
modules=lib/modules/$version

mkdir -p tree/{dev,etc/lvm,proc,run,source,sys,tmp} tree/usr/{bin,lib,lib64,sbin} "tree/usr/$modules"
ln -s usr/{bin,lib,lib64,sbin} tree/
cp "$linux/bin/busybox" tree/usr/bin/
ln -s ../bin/busybox tree/usr/sbin/modprobe

# libraries FILE: copies those that it names, and theirs. Nothing is run, so any
# host can do this for any architecture.
libraries() {
    local name found
    while read -r name; do
        found=$(find "$packages"/lib/*-linux-gnu -maxdepth 1 -name "$name")
        [[ -n $found && ! -e tree/usr/lib/$name ]] || continue
        cp -L "$found" tree/usr/lib/
        libraries "$found"
    done < <(grep -aoE '(lib|ld-linux)[A-Za-z0-9_+.-]*\.so\.[0-9][0-9a-z.]*' "$1" | sort -u)
}

for program in $programs; do
    cp "$packages/$program" "tree/usr/$program"
    libraries "$packages/$program"
done
for loader in tree/usr/lib/ld-linux*; do
    ln -s "../lib/${loader##*/}" tree/usr/lib64/
done

# module NAME: copies it and those that it depends on, unless the kernel lacks it.
module() {
    local file copy other
    file=$(find "$linux/$modules/kernel" -name "${1//[-_]/[-_]}.ko.xz")
    copy=tree/usr/$modules/$(basename "$file" .xz)
    [[ -n $file && ! -e $copy ]] || return 0
    xz --decompress <"$file" >"$copy"
    for other in $(modinfo --field depends "$file" | tr , ' '); do
        module "$other"
    done
}

if [ -d "$extra" ]; then
    cp -r "$extra/." tree/usr/
    ln -s bash tree/usr/bin/sh
    ln -s busybox tree/usr/bin/env
    chmod -R a=rx,u+w tree
else
    grep -v -e '^#' -e '^$' "$extra" | while read -r name; do
        module "$name"
    done
    cp "$linux/$modules"/modules.{builtin*,order} "tree/usr/$modules/"
    depmod --basedir tree "$version"
fi

squash tree "$OUT/tools.squashfs" -all-root -no-xattrs
