# shellcheck shell=bash
# What every recipe starts with: the cache of layers, and how to report.
#
# A recipe writes one line per fact to standard output: `say TEXT`,
# `kernel PATH`, `initrd PATH` or `file NAME PATH`. Errors go to standard error.

set -euo pipefail
shopt -s inherit_errexit
umask 022
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"

IMAGES=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${RACKD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rackd}
export IMAGES

# Enough of a failed layer's log to hold apt's or dpkg's own complaint.
LOG_TAIL_LINES=15

# Standard output stays reachable inside $(...).
exec 3>&1

# fingerprint ARGUMENT...: prints all that a layer's result depends on. A path
# stands for its contents, wherever it lies. A layer's name holds its own hash.
fingerprint() {
    local argument
    for argument; do
        case $argument in
        "$CACHE"/layers/*) echo "${argument#"$CACHE"}" ;;
        /*) if [ -d "$argument" ]; then
                (cd "$argument" && find . -type f -print0 | sort -z | xargs -0 sha256sum)
            else
                sha256sum <"$argument"
            fi ;;
        *) echo "$argument" ;;
        esac
    done
}

# layer WHAT SCRIPT ARGUMENT...: prints the folder that layers/SCRIPT.sh makes
# from these arguments, and runs it only if no earlier build has. The script
# starts in an empty folder, and puts its result in $OUT. A SCRIPT that lies
# elsewhere is given by its whole path.
layer() (
    what=$1 name=$2 script=$IMAGES/layers/$2.sh
    [[ $2 != /* ]] || name=$(basename "$2" .sh) script=$2
    shift 2
    hash=$(fingerprint "$IMAGES/lib/tools.sh" "$script" "$@" | sha256sum)
    result=$CACHE/layers/$name-${hash:0:16}
    if [ ! -d "$result" ]; then
        mkdir -p "$CACHE/layers"
        exec 9>"$result.lock"
        if ! flock -n 9; then
            echo "say waiting for another build of $what" >&3
            flock 9
        fi
    fi
    if [ ! -d "$result" ]; then
        echo "say building $what" >&3
        # With the lock held, anything here is left from a build that was killed.
        rm -rf "$result.part"
        mkdir -p "$result.part/out" "$result.part/work"
        trap 'rm -rf "$result.part"' EXIT
        cd "$result.part/work"
        if ! OUT=$result.part/out bash "$script" "$@" </dev/null >"$result.log" 2>&1 3>&-; then
            echo "building $what failed; $result.log ends:" >&2
            tail -n "$LOG_TAIL_LINES" "$result.log" >&2
            exit 1
        fi
        sync -f "$result.part"
        mv -T "$result.part/out" "$result"
    fi
    echo "$result"
)
