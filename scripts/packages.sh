# shellcheck shell=bash
# Gets Debian's packages, and never removes or downgrades one that is installed.

CHECK_SOURCES="Check that apt's sources hold the distribution's main archive, and that 'sudo apt-get update' succeeds."

apt_get() {
    # A machine that has just booted may be busy with its own upgrades.
    "${AS_ROOT[@]}" DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get -qq -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3 "$@" >&2
}

# Some systems keep no index of the lists, and every question then costs seconds.
APT_INDEX=(-o "Dir::Cache::pkgcache=$TARGET/apt.index" -o "Dir::Cache::srcpkgcache=$TARGET/apt.sources.index")

update_lists() {
    [ -z "${lists_updated:-}" ] || return 0
    lists_updated=yes
    mkdir -p "$TARGET"
    # A third party's broken source need not matter.
    apt_get update || say "Some of apt's sources failed; going on with the others"
    apt-get -qq --simulate "${APT_INDEX[@]}" -o APT::Get::Show-User-Simulation-Note=no check >&2 ||
        fail "apt cannot install anything until the fault above is mended: try 'sudo apt-get --fix-broken install'"
}

# dependencies PACKAGE: one a line, and of several choices the first. Fails for
# a package that no source has.
dependencies() {
    local shown
    shown=$(LC_ALL=C apt-cache "${APT_INDEX[@]}" show --no-all-versions "$1" 2>/dev/null) || return
    grep -q '^Filename:' <<<"$shown" || return
    sed -n 's/^\(Pre-\)\?Depends: //p' <<<"$shown" | tr , '\n' | sed 's/^ //; s/[ :].*//'
}

present() {
    [ -e "$UNPACKED/whole/$1" ] ||
        dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# installable PACKAGE...: whether apt can do it without a removal or a downgrade.
installable() {
    apt-get -qq --simulate "${APT_INDEX[@]}" install -y --no-install-recommends --no-remove "$@" &>/dev/null
}

# unpack PACKAGE FOLDER: its files alone. No script of it runs.
unpack() (
    say "Unpacking $1 into $2"
    mkdir -p "$2"
    cd "$2" || exit
    rm -f "$1"_*.deb
    apt-get -qq "${APT_INDEX[@]}" -o Acquire::Retries=3 -o APT::Sandbox::User=root download "$1" ||
        fail "$1 could not be downloaded, for the reason above. $CHECK_SOURCES"
    dpkg-deb --extract "$1"_*.deb .
    rm "$1"_*.deb
)

# need_packages PACKAGE...: installs those that are missing. One that conflicts
# with what is installed is unpacked instead, and gets what it depends on likewise.
need_packages() {
    local package missing=()
    for package; do
        present "$package" || [[ " ${unpacking:-} " = *" $package "* ]] || missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    update_lists
    if installable "${missing[@]}"; then
        say "Installing ${missing[*]}"
        apt_get install -y --no-install-recommends --no-remove "${missing[@]}" ||
            fail "apt could not install ${missing[*]}, for the reason above. Mend that (after an interrupted install: 'sudo dpkg --configure -a'), and run this again."
    elif [ ${#missing[@]} = 1 ]; then
        unpack_whole "${missing[0]}"
    else
        need_packages "${missing[@]:0:${#missing[@]}/2}"
        need_packages "${missing[@]:${#missing[@]}/2}"
    fi
}

unpack_whole() {
    local depends unpacking="${unpacking:-} $1"
    depends=$(dependencies "$1") || fail "apt knows no package $1. $CHECK_SOURCES"
    say "$1 conflicts with a package that is installed, which stays"
    # shellcheck disable=SC2086 # Names of packages hold no spaces.
    need_packages $depends
    unpack "$1" "$UNPACKED"
    # QEMU looks for firmware relative to its own program.
    for folder in share/seabios lib/ipxe share/qemu; do
        [ ! -d "/usr/$folder" ] || [[ $1 != qemu-system-* ]] || {
            mkdir -p "$UNPACKED/usr/$folder"
            cp -rsn "/usr/$folder/." "$UNPACKED/usr/$folder" || true
        }
    done
    mkdir -p "$UNPACKED/whole"
    touch "$UNPACKED/whole/$1"
}

# need_unpacked PROGRAM PACKAGE...: takes PROGRAM from the first of these
# packages that the distribution has, and installs only that one's libraries.
need_unpacked() {
    local program=$1 package depends libraries
    shift
    ! command -v "$program" >/dev/null || return 0
    update_lists
    for package; do
        depends=$(dependencies "$package") || continue
        # nginx keeps its service in nginx-common, which its modules need too.
        # No test opens a program's web pages, for which libjs-* are.
        mapfile -t libraries < <(sed -n '/nginx/d; /libjs-/d; /^lib\|-common$/p' <<<"$depends")
        [ ${#libraries[@]} != 0 ] || continue
        need_packages "${libraries[@]}"
        unpack "$package" "$UNPACKED"
        return
    done
    fail "$program is missing, and apt knows none of: $*. $CHECK_SOURCES"
}
