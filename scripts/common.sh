# shellcheck shell=bash
# What the scripts share: installing packages, building, and counting results.

set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Debian's, which sees the python3-* packages even when PATH leads to another.
PYTHON=/usr/bin/python3
# shellcheck disable=SC2034 # for the scripts that fetch and boot kernels
CACHE=${XDG_CACHE_HOME:-~/.cache}/rcufs

# Older sanitizer runtimes cannot start under the address randomisation of newer kernels.
fixed_addresses=(setarch --addr-no-randomize)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# apt_get ARGUMENT...: runs apt-get quietly as root, waiting up to ten minutes for its locks.
# apt's own DPkg::Lock::Timeout covers only one of the three.
apt_get() {
    local errors as_root=() deadline=$((SECONDS + 600)) told=''
    ((!EUID)) || as_root=(sudo)
    until errors=$("${as_root[@]}" env LC_ALL=C DEBIAN_FRONTEND=noninteractive \
        apt-get -qq "$@" 2>&1 >/dev/null </dev/null); do
        if [[ $errors != *'Could not get lock'* ]] || ((SECONDS >= deadline)); then
            printf '%s\n' "$errors" >&2
            return 1
        fi
        [[ $told ]] || echo "Waiting for apt: ${errors%%$'\n'*}" >&2
        told=yes
        sleep 1
    done
}

# packages_install GROUP...: installs what is missing of those groups of packages.txt.
packages_install() {
    local group wanted package missing=() how=''
    while read -r group wanted; do
        [[ " $* " == *" $group "* ]] || continue
        for package in $wanted; do
            [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ||
                " ${missing[*]} " == *" $package "* ]] || missing+=("$package")
        done
    done <"$ROOT/scripts/packages.txt"
    ((${#missing[@]})) || return 0

    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here, so going on without checking for: ${missing[*]}" >&2
        return 0
    fi
    if ((EUID)); then
        command -v sudo >/dev/null ||
            die "there is no sudo here; as root, run: apt-get install ${missing[*]}"
        how=' with sudo'
    fi
    echo "Installing missing packages$how: ${missing[*]}" >&2
    # One unreachable source fails the update, yet the others may have all that is needed.
    apt_get update || true
    apt_get install --no-install-recommends "${missing[@]}" || die "could not install: ${missing[*]}"
}

# configure DIR [-DOPTION=VALUE...]: sets up a build directory, or brings its options up to date.
configure() {
    local directory=$1 output
    shift
    if [[ ! -e $directory/build.ninja ]]; then
        output=$(meson setup "$@" "$directory" "$ROOT" 2>&1)
    elif (($#)); then
        output=$(meson configure "$@" "$directory" 2>&1)
    fi || {
        printf '%s\n' "$output" >&2
        return 1
    }
}

# tally_begin: starts counting steps. The outermost script that does so ends by printing the sum.
tally_begin() {
    [[ -z ${RCUFS_TALLY:-} ]] || return 0
    RCUFS_TALLY=$(mktemp)
    export RCUFS_TALLY
    trap 'tally_end $?' EXIT
    # Otherwise that trap sees the status of the last step, and a run cut short would pass.
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
}

# tally_end STATUS [DIR]: prints the sum, removes the temporary files and DIR, and exits.
tally_end() {
    local status=0
    "$PYTHON" "$ROOT/scripts/tally.py" "$RCUFS_TALLY" "$1" || status=1
    rm -rf --one-file-system "$RCUFS_TALLY" "$RCUFS_TALLY".* "${@:2}"
    exit "$status"
}

# step [--junit FILE] NAME COMMAND...: runs and counts a command, or the tests that it reports in
# FILE. The script goes on if it fails; step_status says how it went.
step() {
    local report='' kept='' began=$SECONDS
    if [[ $1 == --junit ]]; then
        report=$2
        shift 2
        rm -f "$report"
    fi
    printf '\n== %s\n' "$1"
    step_status=0
    (unset RCUFS_TALLY && "${@:2}") </dev/null || step_status=$?
    if [[ -e $report ]]; then
        kept=$(mktemp "$RCUFS_TALLY.XXXXXX")
        cp "$report" "$kept"
    fi
    printf '%s\t%s\t%s\t%s\n' "$1" "$step_status" "$((SECONDS - began))" "$kept" >>"$RCUFS_TALLY"
}
