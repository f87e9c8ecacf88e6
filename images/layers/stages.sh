#!/bin/bash
# stages.sh LINUX DRIVERS LIST FOLDER: for each NIC in the list, an initrd that can stand
# in for that of DRIVERS. It has the folder's files and that NIC's driver, and fetches any
# other from the file `drivers`. The file `first-stages` says which PCI id gets which.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"
need modprobe kmod
need unsquashfs squashfs-tools
need xz xz-utils

linux=$1/usr list=$3 extra=$4
version=$(ls "$linux/lib/modules")
modules=lib/modules/$version

cpio --quiet --extract --make-directories drivers.squashfs 'first/*' <"$2/drivers.cpio"
unsquashfs -quiet -no-progress -dest chosen drivers.squashfs
# The kernel unpacks firmware and modules by itself, if their check is CRC-32.
find chosen/usr/lib/firmware -type f -print0 | xargs -0 xz --check=crc32 --lzma2=dict=1MiB
mkdir -p "packed/$modules"
cp -r chosen/usr/lib/firmware packed/lib/
(cd chosen/usr && find "$modules" -name '*.ko' -printf '%p.xz\n' | sort) >files
(cd "$linux" && xargs cp -l --parents -t "$OLDPWD/packed") <files

# needs MODULE_FILE: its firmware, and last itself.
needs() {
    modinfo --field firmware "chosen/usr/${1%.xz}" | while read -r blob; do
        [ ! -f "packed/lib/firmware/$blob.xz" ] || echo "lib/firmware/$blob.xz"
    done
    echo "$1"
}

# The index has the digest of `drivers`, and then a line for each file that a module needs.
# See src/agent/drivers.rs.
declare -A places
offset=0
while read -r digest file; do
    size=$(stat -c %s "packed/$file")
    places[$file]="$offset $size $digest"
    offset=$((offset + size))
    cat "packed/$file"
done < <(cd packed && find lib -type f | sort | xargs sha256sum) >"$OUT/drivers"
mkdir -p common/{bin,"$modules"}
# Jobs use loop devices and squashfs too.
mv first common/
{
    sha256sum <"$OUT/drivers" | cut -d ' ' -f 1
    while read -r module; do
        for file in $(needs "$module"); do
            echo "/$module /$file ${places[$file]}"
        done
    done <files
} >common/drivers.index

cp -r "$extra/." common/
cp "$linux/bin/busybox" common/bin/
ln -s busybox common/bin/sh
cp "chosen/usr/$modules"/modules.{alias,builtin,symbols} "common/$modules/"
sed 's/\.ko\b/.ko.xz/g' "chosen/usr/$modules/modules.dep" >"common/$modules/modules.dep"
chmod -R u=rwX,go=rX common

kmod() {
    modprobe --dirname chosen/usr --set-version "$version" --config /dev/null "$@"
}

grep -v '^#' "$list" | while read -r driver rest; do
    name=first-${driver//_/-} names=() ids=()
    for word in $rest; do
        if [[ $word == *:* ]]; then ids+=("${word/:/}"); else names+=("$word"); fi
    done
    mapfile -t -O "${#ids[@]}" ids < <(
        sed -n "s/^alias pci:v0000\(\w\{4\}\)d0000\(\w\{4\}\).* $driver\$/\L\1\2/p" \
            "common/$modules/modules.alias" | sort -u
    )
    printf "%s $name\n" "${ids[@]}" >>"$OUT/first-stages"

    cp -a common tree
    # They load in this order, since nothing can be looked up before the network is up.
    kmod --show-depends --all efivarfs "${names[@]}" "$driver" |
        sed -n "s|^insmod .*/\($modules/[^ ]*\).*|\1.xz|p" | awk '!seen[$0]++' |
        nl -n rz -w 2 | while read -r order module; do
        needs "$module" | (cd packed && xargs cp --parents -t ../tree)
        ln -s "/$module" "tree/first/$order-${module##*/}"
    done
    pack_small tree "$OUT/$name"
    rm -r tree
done
