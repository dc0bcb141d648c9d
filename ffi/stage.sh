#!/bin/bash
# Links the libraries from the archives that cargo made, and lays them out under PREFIX with their headers,
# pkg-config files and compiler wrappers. Nothing that it writes names PREFIX, so the tree can be moved.
set -euo pipefail

if (($# != 2)); then
    echo "usage: $0 CARGO_OUT_DIR PREFIX" >&2
    exit 2
fi
built=$1 prefix=$2
here=$(dirname "$0")
mkdir -p "$prefix"/{bin,include/mpi_abi,lib/pkgconfig,lib/weft}

for name in mpi.h mpif.h; do
    "$built/weft-table" $name >"$prefix/include/$name"
done
"$built/weft-table" mpi_abi.h >"$prefix/include/mpi_abi/mpi.h"
for name in mpi.f90 mpi-gnu.f90; do
    "$built/weft-table" $name >"$prefix/lib/weft/$name"
done
version=$(sed -n 's/^#define WEFT_VERSION "\(.*\)"$/\1/p' "$prefix/include/mpi.h")

# also FOLDER FILE NAME...: gives a file more names.
also() {
    for name in "${@:3}"; do
        ln -sf "$2" "$prefix/$1/$name"
    done
}

# library SONAME CRATE [FLAG...]. No -Bsymbolic: a preloaded tool must be able to replace any MPI_ function. With
# nodelete, the library's thread survives a dlclose. The rename leaves running programs their old library.
library() {
    "${CC:-cc}" -shared -o "$prefix/lib/$1.new" -Wl,-soname,"$1" \
        -Xlinker --version-script="$here/$2/exports.map" -Wl,-z,nodelete,-z,defs,--gc-sections,--as-needed \
        -Wl,--whole-archive "$built/libweft_$2.a" -Wl,--no-whole-archive "${@:3}" -lgcc_s -lpthread -lm -ldl
    mv -f "$prefix/lib/$1.new" "$prefix/lib/$1"
}
library libmpi.so.12 mpich
also lib libmpi.so.12 libmpi.so libmpich.so.12
# MPICH's mpicxx links its C++ library even to programs that use only the C functions.
also lib libmpi.so.12 libmpicxx.so.12 libmpichcxx.so.12
library libmpi_abi.so.1 standard
also lib libmpi_abi.so.1 libmpi_abi.so
library libmpifort.so.12 fortran "$prefix/lib/libmpi.so.12" -Wl,-rpath,\$ORIGIN
also lib libmpifort.so.12 libmpifort.so libmpichfort.so.12

# package NAME LIBRARIES [INCLUDE]
package() {
    sed "s/@VERSION@/$version/; s/@LIBRARIES@/$2/; s|@INCLUDE@|${3:-include}|" "$here/wrappers/weft.pc.in" \
        >"$prefix/lib/pkgconfig/$1.pc"
}
package weft -lmpi
also lib/pkgconfig weft.pc mpi.pc mpi-c.pc mpi-cxx.pc
package mpi_abi -lmpi_abi include/mpi_abi
package mpi-fort "-lmpifort -lmpi"

# wrapper NAME LANGUAGE COMPILERS LIBRARIES [INCLUDE]: it runs the first of the compilers that the user has.
wrapper() {
    sed "s/@LANGUAGE@/$2/; s/@COMPILERS@/$3/; s/@LIBRARIES@/$4/; s|@INCLUDE@|${5:-include}|; s/@VERSION@/$version/" \
        "$here/wrappers/compiler.sh" >"$prefix/bin/$1"
    chmod 755 "$prefix/bin/$1"
}
fortran="gfortran ifx ifort flang-new flang nvfortran"
wrapper mpicc CC cc -lmpi
wrapper mpiicc CC "icc icx cc" -lmpi
wrapper mpiicx CC "icx cc" -lmpi
wrapper mpicxx CXX c++ -lmpi
wrapper mpiicpc CXX "icpc icpx c++" -lmpi
wrapper mpiicpx CXX "icpx c++" -lmpi
wrapper mpicc_abi CC cc -lmpi_abi include/mpi_abi
wrapper mpicxx_abi CXX c++ -lmpi_abi include/mpi_abi
wrapper mpifort FC "$fortran" "-lmpifort -lmpi"
wrapper mpiifort FC "ifort ifx $fortran" "-lmpifort -lmpi"
wrapper mpiifx FC "ifx $fortran" "-lmpifort -lmpi"
also bin mpicxx mpic++
also bin mpifort mpif90 mpif77
install "$here/wrappers/fortran-flags.sh" "$prefix/lib/weft/fortran-flags"

# For builds that use no wrapper, include/ has the modules of the usual compiler, if there is one.
if folder=$("$prefix/bin/mpifort" -showme:moddir); then
    cp "$folder"/*.mod "$prefix/include"
else
    echo "No Fortran modules are in $prefix/include; mpifort builds them at its first use." >&2
fi
