# shellcheck shell=bash
# What every script shares. Sourcing it moves to the top of the source tree.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
PATH=$PATH:/usr/sbin:/sbin

FIRECRACKER_VERSION=v1.16.2
FIRECRACKER_SHA256=32e3cdcd4081f91fe2b024a266f57dcb3b4e5fec5033e0cb22467ad7f7820bda
FIRECRACKER_RELEASE=$FIRECRACKER_VERSION-x86_64
FIRECRACKER_ARCHIVE=build/firecracker.tgz

say() {
    printf '==> %s\n' "$*" >&2
}

shout() {
    local rule='************************************************************************'
    printf '%s\n' "$rule" "$@" "$rule" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo -- "$@"
    else
        die "this step needs root, and sudo is not installed: $*"
    fi
}

# /dev/kvm can exist without hardware support behind it, and then boots no stock kernel.
has_kvm() {
    [[ -c /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo
}

# Prints the entries of the given package lists, without comments and blank lines.
list_entries() {
    sed -e 's/#.*//' -e 's/[[:space:]]*$//' -e '/^$/d' "$@" | sort -u
}

# build_in FOLDER [MESON OPTION...]: configures the folder if it is new, then builds.
build_in() {
    local folder=$1 output
    shift
    if [[ ! -f $folder/build.ninja ]]; then
        [[ ${CI:-} != true ]] || set -- "$@" -Dwerror=true
        output=$(meson setup "$folder" "$@" 2>&1) || die "meson failed:"$'\n'"$output"
        say "Building in $folder/"
    fi
    ninja_quietly "$folder"
}

# ninja_quietly FOLDER [TARGET...]. Ubuntu 22.04's ninja has no --quiet.
ninja_quietly() {
    NINJA_STATUS='ninja: step ' ninja -C "$@" | sed -E '/^ninja: (step|Entering|no work)/d' >&2
}

# embedded_programs BUILD_FOLDER: those inside space-server, which need libraries of their own.
embedded_programs() {
    find "$1/src" -type f -executable ! -name space-agent
}

has_pinned_firecracker() {
    sha256sum --check --status <<<"$FIRECRACKER_SHA256  $FIRECRACKER_ARCHIVE" 2>/dev/null
}

# unpack_firecracker MEMBER MODE TARGET
unpack_firecracker() {
    tar -xzOf $FIRECRACKER_ARCHIVE "release-$FIRECRACKER_RELEASE/$1" >"$3.new"
    chmod "$2" "$3.new"
    mv "$3.new" "$3"
}

# add_firecracker PROGRAM_FOLDER LICENCE_FOLDER. A package gets the pinned official release or
# none, whatever build/firecracker is: other builds may lack its filter of system calls.
add_firecracker() {
    local name
    if ! has_pinned_firecracker; then
        shout "This package has no Firecracker; QEMU serves unless one is on the host's PATH." \
            "To include it, run scripts/fetch-firecracker first."
        return
    fi
    unpack_firecracker "firecracker-$FIRECRACKER_RELEASE" 755 "$1/firecracker"
    mkdir -p "$2"
    for name in LICENSE NOTICE THIRD-PARTY; do
        unpack_firecracker $name 644 "$2/$name"
    done
}

# Installs a list's programs from conda-forge, as build/conda/bin/*.
install_conda_packages() {
    local stamp=build/conda/installed-${1##*/} action=create packages
    ! cmp -s "$1" "$stamp" || return 0
    command -v micromamba >/dev/null || die "this needs micromamba, for the programs in $1"
    say "Installing $1 into build/conda"
    mapfile -t packages < <(list_entries "$1")
    [[ ! -d build/conda/conda-meta ]] || action=install
    micromamba "$action" -qy -p "$PWD/build/conda" -c conda-forge "${packages[@]}" >&2
    cp "$1" "$stamp"
}

# isolated_python BUILD_FOLDER ARGUMENT...
isolated_python() {
    local settings
    mapfile -t settings < <(env | grep -E '^SPACE_(TEST_|DEBUG=)')
    as_root env "${settings[@]}" PATH="$PATH" SPACE_TEST_BUILD="$PWD/$1" \
        PYTHONPATH=tests/e2e PYTHONPYCACHEPREFIX=/var/cache/space-tests/pycache \
        PYTHONDONTWRITEBYTECODE= scripts/lib/isolated build/venv/bin/python "${@:2}"
}
