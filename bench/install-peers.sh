#!/usr/bin/env bash
# install-peers.sh DIR: install the MPIs that Weft is measured against into DIR, unless they are there.
# A peer that cannot be installed is named and left out.
set -euo pipefail
peers=$(realpath -m "${1:?usage: install-peers.sh DIR}")

from_conda_forge() {
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

from_pypi() {
    python3 -m venv "$1" && "$1/bin/pip" install --quiet "${@:2}"
}

install_peer() {
    local folder=$peers/$1 source=$2
    [[ -x $folder/bin/mpicc ]] && return
    echo "Installing ${*:3} into $folder"
    "$source" "$folder" "${@:3}" || echo "Could not install ${*:3}; the benchmarks will run without it." >&2
}

command -v micromamba >/dev/null || echo "Open MPI and MPICH need micromamba on the PATH." >&2
install_peer openmpi from_conda_forge openmpi=5 ucx
install_peer mpich from_conda_forge mpich=5
install_peer intel from_pypi impi-rt impi-devel

# One wheel of mpi4py serves every MPI.
if ! "$peers/python/bin/python" -c 'import mpi4py, numpy' 2>/dev/null; then
    echo "Installing mpi4py and numpy into $peers/python"
    from_pypi "$peers/python" mpi4py==4.1.2 numpy
fi
