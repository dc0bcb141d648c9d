#!/bin/bash
# fortran-flags COMPILER...: prints, one a line, the flags with which that compiler can use Weft's modules.
# A module suits only the compiler that built it, so each compiler builds its own, once.
set -eu

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
version=$(LC_ALL=C "$@" --version 2>&1) || {
    printf 'Weft cannot run the Fortran compiler "%s"; install one, or name it in WEFT_FC\n%s\n' "$*" "$version" >&2
    exit 127
}
gnu=0
[[ ! $version =~ ^GNU\ Fortran\ \([^\)]*\)\ ([0-9]+) ]] || gnu=${BASH_REMATCH[1]}
# The library reads the array descriptors of gfortran 12 and later.
source=$here/mpi.f90
((gnu < 12)) || source=$here/mpi-gnu.f90
key=$(cat "$source" - <<<"$version" | cksum | tr ' ' -)

find_home() {
    for home in "$here/modules" "${XDG_CACHE_HOME:-${HOME:-}/.cache}/weft/modules"; do
        [[ -d $home/$key ]] || { mkdir -p "$home" 2>/dev/null && [[ -w $home ]]; } || continue
        return
    done
    echo "Weft cannot write $home to build its Fortran modules; set XDG_CACHE_HOME to a folder of yours" >&2
    exit 1
}
find_home

if [[ ! -d $home/$key ]]; then
    scratch=$(mktemp -d "$home/new.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    [[ $1 != */* ]] || set -- "$(realpath -s "$1")" "${@:2}"
    log=$(cd "$scratch" && "$@" -c "$source" 2>&1) || {
        printf '"%s" cannot build the modules:\n%s\n' "$*" "$log" >&2
        exit 1
    }
    chmod -R a+rX "$scratch"
    # In a parallel build, another wrapper may have won the race.
    mv -T "$scratch" "$home/$key" 2>/dev/null || [[ -d $home/$key ]]
fi
printf '%s\n' "-I$home/$key"

# With mpif.h, one procedure takes buffers of many types, which gfortran refuses from version 10 on.
if ((gnu >= 10)); then
    echo -fallow-argument-mismatch
fi
