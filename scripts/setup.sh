# shellcheck shell=bash
# What `demo`, `test` and the benchmark start with: root, packages and Rust, on
# Debian 12 or later and Ubuntu 22.04 or later. Nothing installed here runs a
# service.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# Programs whose packages would start a daemon are unpacked here instead.
UNPACKED=$TARGET/unpacked
export PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH:/usr/sbin:/sbin:$UNPACKED/usr/sbin:$UNPACKED/sbin:$UNPACKED/usr/bin"

RUST=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

# To compile, to build the boot images, and to run the lab.
# shellcheck disable=SC2034
LAB_PACKAGES=(
    ca-certificates curl gcc libc6-dev
    cpio debian-archive-keyring kmod mmdebstrap squashfs-tools zstd
    iproute2 ipxe-qemu openssh-client ovmf qemu-system-x86
)

say() {
    echo "==> $*" >&2
}

fail() {
    echo "error: $*" >&2
    exit 1
}

# What to put before a command that needs root.
AS_ROOT=(env)
if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || fail "this needs root: install sudo, or run it as root"
    AS_ROOT=(sudo '--preserve-env=http_proxy,https_proxy,no_proxy,RACKD_MIRROR,RUST_BACKTRACE' env)
fi

command -v apt-get >/dev/null || fail "this script needs Debian or Ubuntu; docs/lab.md lists what the lab needs"
[ "$(uname -m)" = x86_64 ] || fail "the lab's nodes run the agent built here, so this needs an x86-64 machine"

apt_get() {
    # A machine that has just booted may be busy with its own upgrades.
    "${AS_ROOT[@]}" DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get -qq -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3 "$@" >&2
}

update_lists() {
    [ -n "${lists_updated:-}" ] || apt_get update
    lists_updated=yes
}

# need_packages PACKAGE...
need_packages() {
    local package missing=()
    for package; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    say "Installing ${missing[*]}"
    update_lists
    apt_get install -y --no-install-recommends --no-remove "${missing[@]}"
}

# need_unpacked PROGRAM PACKAGE...: takes PROGRAM from the first of these
# packages that the distribution has, and installs only that one's libraries.
need_unpacked() {
    local program=$1 package depends libraries
    shift
    ! command -v "$program" >/dev/null || return 0
    update_lists
    for package; do
        depends=$(LC_ALL=C apt-cache depends --important "$package" 2>/dev/null) || continue
        # nginx keeps its service in nginx-common, which its modules need too.
        # No test opens a program's web pages, for which libjs-* are.
        mapfile -t libraries < <(sed -n '/nginx/d; /libjs-/d; s/^  Depends: \(lib.*\|.*-common\)$/\1/p' <<<"$depends")
        [ ${#libraries[@]} != 0 ] || continue
        need_packages "${libraries[@]}"
        say "Unpacking $package into $UNPACKED"
        mkdir -p "$UNPACKED"
        (
            cd "$UNPACKED"
            apt-get -qq download "$package"
            dpkg-deb --extract "$package"_*.deb .
            rm "$package"_*.deb
        )
        return
    done
    fail "$program is missing, and apt knows none of: $*"
}

# The daemon and its drivers, without libvirt-daemon-system, which would set up
# the host's own service and network.
need_libvirt() {
    need_packages libvirt-clients libvirt-daemon libvirt-daemon-driver-qemu qemu-utils
    # Later releases have the storage driver in a package of its own.
    compgen -G '/usr/lib/*/libvirt/connection-driver/libvirt_driver_storage.so' >/dev/null ||
        need_packages libvirt-daemon-driver-storage
}

# The server alone, unpacked, since its package would set up a cluster and a service.
need_postgres() {
    local tree=$UNPACKED/usr/postgres package libraries
    ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || return 0
    ! compgen -G "$tree/usr/lib/postgresql/*/bin/initdb" >/dev/null || return 0
    update_lists
    package=$(LC_ALL=C apt-cache depends postgresql | sed -n 's/^  Depends: \(postgresql-[0-9]*\)$/\1/p')
    [ -n "$package" ] || fail "apt knows no package postgresql"
    # LLVM is only for compiling long queries.
    mapfile -t libraries < <(LC_ALL=C apt-cache depends --important "$package" |
        sed -n '/llvm/d; s/^  Depends: \(lib.*\|tzdata\)$/\1/p')
    need_packages "${libraries[@]}"
    say "Unpacking $package into $tree"
    mkdir -p "$tree"
    (
        cd "$tree"
        apt-get -qq download "$package"
        dpkg-deb --extract "$package"_*.deb .
        rm -rf "$package"_*.deb usr/share/{doc,locale} usr/lib/postgresql/*/lib/{bitcode,llvmjit*}
    )
}

# A Redfish emulator, which Debian 12 does not package.
need_sushy() {
    [ ! -x "$TARGET/sushy/bin/sushy-emulator" ] || return 0
    need_packages python3-venv
    say "Installing sushy-tools into $TARGET/sushy"
    python3 -m venv "$TARGET/sushy"
    "$TARGET/sushy/bin/pip" install --quiet sushy-tools==2.2.0
}

# schemathesis and jsonschema, and the linter and type checker for their scripts.
need_schemathesis() {
    local venv=$TARGET/schemathesis pins=tests/it/api/files/requirements.txt python=python3
    ! cmp -s "$pins" "$venv/requirements.txt" || return 0
    need_packages python3-venv
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        python=python3.11
        need_packages python3.11-venv
    fi
    say "Installing schemathesis into $venv"
    "$python" -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement "$pins"
    cp "$pins" "$venv/requirements.txt"
}

# The library with which receivers verify webhooks.
need_standardwebhooks() {
    ! "$TARGET/standardwebhooks/bin/python" -c 'import standardwebhooks' 2>/dev/null || return 0
    need_packages python3-venv
    say "Installing standardwebhooks into $TARGET/standardwebhooks"
    python3 -m venv "$TARGET/standardwebhooks"
    "$TARGET/standardwebhooks/bin/pip" install --quiet standardwebhooks==1.1.0
}

# Ubuntu has Chromium only as a snap, which would start services.
need_chromium() {
    need_packages libnss3-tools
    ! { command -v chromium && command -v chromedriver; } >/dev/null || return 0
    if grep -qx ID=ubuntu /etc/os-release; then
        say "The console's tests will fail: put a chromium and a chromedriver that are no snaps on PATH"
    else
        need_packages chromium chromium-driver
    fi
}

# The console's type checker and linter, as its lock file pins them. Both are
# native programs, so any npm will do.
CONSOLE_TOOLS=$TARGET/console-tools
need_console_tools() {
    ! cmp -s console/package-lock.json "$CONSOLE_TOOLS/installed" || return 0
    command -v npm >/dev/null || need_packages npm
    say "Installing tsc and Biome into $CONSOLE_TOOLS"
    mkdir -p "$CONSOLE_TOOLS"
    cp console/package.json console/package-lock.json "$CONSOLE_TOOLS"
    (cd "$CONSOLE_TOOLS" && npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
    cp console/package-lock.json "$CONSOLE_TOOLS/installed"
}

# Prints cargo's version, like 1.95, or 0 if there is none.
rust_version() {
    { cargo --version 2>/dev/null || echo cargo 0; } | cut -d' ' -f2 | cut -d. -f1,2
}

# Installs the release that Cargo.toml names, and uses it for this run only.
use_project_rust() {
    say "Installing Rust $RUST with rustup"
    if ! command -v rustup >/dev/null; then
        curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --profile minimal --default-toolchain "$RUST"
    fi
    rustup toolchain install "$RUST" --no-self-update --profile minimal --component clippy,rustfmt
    PATH=$(dirname "$(rustup which --toolchain "$RUST" cargo)"):$PATH
    export RUSTUP_TOOLCHAIN=$RUST
}

need_rust() {
    dpkg --compare-versions "$(rust_version)" ge "$RUST" || use_project_rust
}
