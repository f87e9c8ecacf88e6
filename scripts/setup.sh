# shellcheck shell=bash
# What `demo`, `test` and the benchmark start with: root, packages and Rust.
# Nothing installed here is left running as a service.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# A package that would start a daemon, or push out one of the user's, is unpacked here.
UNPACKED=$TARGET/unpacked
export PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH:/usr/sbin:/sbin:$UNPACKED/usr/sbin:$UNPACKED/sbin:$UNPACKED/usr/bin:$UNPACKED/bin"

RUST=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

# To compile, to build the boot images, and to run the lab.
# shellcheck disable=SC2034
LAB_PACKAGES=(
    ca-certificates curl gcc libc6-dev
    cpio debian-archive-keyring kmod mmdebstrap squashfs-tools xz-utils zstd
    iproute2 ipxe-qemu openssh-client ovmf qemu-system-x86 swtpm swtpm-tools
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
    AS_ROOT=(sudo '--preserve-env=http_proxy,https_proxy,no_proxy,RACKD_MIRROR,RACKD_BROWSER,RACKD_SCREENSHOTS,RUST_BACKTRACE,UPDATE_EXPECT' env "PATH=$PATH")
    "${AS_ROOT[@]}" true || fail "sudo refused, for the reason above: use an account that may run any command with it, or run this as root"
fi

command -v apt-get >/dev/null || fail "this script needs Debian or Ubuntu; docs/how-to/lab.md lists what the lab needs"
[ "$(uname -m)" = x86_64 ] || fail "the lab's nodes run the agent built here, so this needs an x86-64 machine"

# shellcheck source=scripts/packages.sh
. scripts/packages.sh

# The daemon and its drivers, without libvirt-daemon-system, which would set up
# the host's own service and network. The tests start a libvirtd of their own.
need_libvirt() {
    local package added=() units
    for package in libvirt-daemon{,-common,-log}; do
        present "$package" || added+=("$package")
    done
    need_packages libvirt-clients libvirt-daemon libvirt-daemon-driver-qemu qemu-utils
    # Later releases have the storage driver in a package of its own.
    compgen -G '/usr/lib/*/libvirt/connection-driver/libvirt_driver_storage.so' >/dev/null ||
        need_packages libvirt-daemon-driver-storage

    # From Debian 13 on, these packages turn services on. Only those just added are undone.
    mapfile -t units < <(for package in "${added[@]}"; do dpkg --listfiles "$package" 2>/dev/null || true; done |
        sed -n 's,.*/systemd/system/\(.*\.\(service\|socket\)\)$,\1,p')
    { [ ${#units[@]} != 0 ] && command -v systemctl >/dev/null; } || return 0
    say "Turning off ${units[*]}"
    "${AS_ROOT[@]}" systemctl --quiet disable "${units[@]}"
    [ ! -d /run/systemd/system ] || "${AS_ROOT[@]}" systemctl stop "${units[@]}"
}

# The server alone, unpacked, since its package would set up a cluster and a service.
need_postgres() {
    local tree=$UNPACKED/usr/postgres package libraries
    ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || return 0
    ! compgen -G "$tree/usr/lib/postgresql/*/bin/initdb" >/dev/null || return 0
    update_lists
    package=$(dependencies postgresql | grep -x 'postgresql-[0-9]*') || fail "apt knows no package postgresql. $CHECK_SOURCES"
    # LLVM is only for compiling long queries.
    mapfile -t libraries < <(dependencies "$package" | sed -n '/llvm/d; /^lib\|^tzdata$/p')
    need_packages "${libraries[@]}"
    unpack "$package" "$tree"
    rm -rf "$tree"/usr/share/{doc,locale} "$tree"/usr/lib/postgresql/*/lib/{bitcode,llvmjit*}
}

# need_python NAME PIP_ARGUMENT...: a virtual environment, $TARGET/NAME. It is made
# again when the arguments change, or a file that they name.
need_python() {
    local venv=$TARGET/$1 wanted
    shift
    wanted=$(echo "$@" && { [ ! -f "${!#}" ] || cat "${!#}"; })
    [ "$wanted" != "$(cat "$venv/installed" 2>/dev/null)" ] || return 0
    need_packages python3-venv
    say "Installing ${venv##*/} into $venv"
    { /usr/bin/python3 -m venv --clear "$venv" && "$venv/bin/pip" install --quiet "$@"; } ||
        fail "pip could not install ${venv##*/}, for the reason above. It needs Python 3.11 or later, and PyPI or the index in PIP_INDEX_URL. Mend that, and run this again."
    echo "$wanted" >"$venv/installed"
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

# Ubuntu has Firefox only as a snap too. The tests need no driver for it.
need_firefox() {
    ! command -v firefox-esr >/dev/null || return 0
    if grep -qx ID=ubuntu /etc/os-release; then
        say "The console's tests in Firefox will fail: put a firefox-esr that is no snap on PATH"
    else
        need_packages firefox-esr
    fi
}

# The console's type checker, linter and type generator, as its lock file pins them.
# The generator needs Node 18, and TypeScript 5 as a library.
CONSOLE_TOOLS=$TARGET/console-tools
need_console_tools() {
    ! cmp -s console/package-lock.json "$CONSOLE_TOOLS/installed" || return 0
    command -v npm >/dev/null || need_packages npm
    say "Installing the console's tools into $CONSOLE_TOOLS"
    mkdir -p "$CONSOLE_TOOLS"
    cp console/package.json console/package-lock.json "$CONSOLE_TOOLS"
    (cd "$CONSOLE_TOOLS" && npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2) ||
        fail "npm could not install the console's tools, for the reason above. Check that 'npm ping' succeeds, and run this again."
    cp console/package-lock.json "$CONSOLE_TOOLS/installed"
}

# Prints cargo's version, like 1.95, or 0 if there is none.
rust_version() {
    { cargo --version 2>/dev/null || echo cargo 0; } | cut -d' ' -f2 | cut -d. -f1,2
}

# Installs the release that Cargo.toml names, and uses it for this run only.
use_project_rust() {
    say "Installing Rust $RUST with rustup"
    local advice="Put Rust $RUST, with cargo, clippy and rustfmt, on PATH by other means, and run this again."
    if ! command -v rustup >/dev/null; then
        curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --profile minimal --default-toolchain "$RUST" ||
            fail "rustup could not be installed, for the reason above. $advice"
    fi
    rustup toolchain install "$RUST" --no-self-update --profile minimal --component clippy,rustfmt ||
        fail "rustup could not install Rust $RUST, for the reason above. $advice"
    PATH=$(dirname "$(rustup which --toolchain "$RUST" cargo)"):$PATH
    export RUSTUP_TOOLCHAIN=$RUST
}

need_rust() {
    dpkg --compare-versions "$(rust_version)" ge "$RUST" || use_project_rust
    cargo fetch --locked --quiet ||
        fail "cargo could not fetch the crates, for the reason above. Check its way to the registry, and run this again."
}

# Each release of Rust has lints of its own, so the checks keep to one.
need_lint_rust() {
    if [ "$(rust_version)" != "$RUST" ] || ! { cargo clippy -V && cargo fmt --version; } &>/dev/null; then
        use_project_rust
    fi
}

# The long tests are dealt out into so many shares, and a usual run takes one.
SHARES=32

# Prints this run's: the one that RACKD_SHARE names, or else the commit's. Each
# commit takes the share after its parent's.
long_share() {
    local number=${RACKD_SHARE:-}
    if [ -n "$number" ]; then
        [ "$number" = none ] || { [[ $number =~ ^(0|[1-9][0-9]?)$ ]] && [ "$number" -lt $SHARES ]; } ||
            fail "RACKD_SHARE is $number: give a number from 0 to $((SHARES - 1)), or none"
        echo "$number"
        return
    fi
    case $(git rev-parse --is-shallow-repository 2>/dev/null) in
    false) number=$(git rev-list --count HEAD) ;;
    true) number=$((16#$(git rev-parse --short=8 HEAD | cut -c-8))) ;;
    *) number=$(($(date +%s) / 86400)) ;;
    esac
    echo $((number % SHARES))
}

# need_conda NAME PACKAGE...: these packages of conda-forge, in $TARGET/NAME
need_conda() {
    local prefix=$TARGET/$1
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "${*:2}" ] || return 0
    command -v micromamba >/dev/null || fail "the tests need ${*:2} from conda-forge: install micromamba"
    say "Installing ${*:2}"
    rm -rf "$prefix"
    micromamba create --quiet --yes --root-prefix "$TARGET/conda" --prefix "$prefix" --override-channels --channel conda-forge "${@:2}"
    echo "${*:2}" >"$prefix/.packages"
}

# NetBox needs a newer Python than Debian 12 has. The harness migrates its database.
NETBOX=4.7.3
need_netbox() {
    local prefix=$TARGET/netbox
    need_postgres
    need_packages libpq-dev
    pg_dump --version &>/dev/null || need_packages postgresql-client
    need_conda netbox python=3.12 pip redis-server
    [ "$("$prefix/bin/netbox" version 2>/dev/null)" != $NETBOX ] || return 0
    say "Installing NetBox $NETBOX into $prefix"
    CFLAGS=-O0 "$prefix/bin/pip" install --quiet --root-user-action ignore netbox==$NETBOX ||
        fail "pip could not install NetBox, for the reason above. It needs PyPI or the index in PIP_INDEX_URL."
}
