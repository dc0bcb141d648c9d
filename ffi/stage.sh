#!/bin/bash
# Links the C library from what `cargo build -p weft-mpich` made, and lays it out under PREFIX with its header,
# pkg-config files and compiler wrappers. Nothing that it writes names PREFIX, so the tree can be moved.
set -euo pipefail

if (($# != 2)); then
    echo "usage: $0 CARGO_OUT_DIR PREFIX" >&2
    exit 2
fi
built=$1 prefix=$2
here=$(dirname "$0")
soname=libmpi.so.12
mkdir -p "$prefix"/{bin,include,lib/pkgconfig}

"$built/weft-mpich-header" >"$prefix/include/mpi.h"
version=$(sed -n 's/^#define WEFT_VERSION "\(.*\)"$/\1/p' "$prefix/include/mpi.h")

# No -Bsymbolic: a preloaded tool must be able to replace any MPI_ function. With nodelete, the library's
# thread survives a dlclose. The rename leaves running programs their old library.
"${CC:-cc}" -shared -o "$prefix/lib/$soname.new" -Wl,-soname,$soname \
    -Xlinker --version-script="$here/mpich/exports.map" -Wl,-z,nodelete,-z,defs,--gc-sections,--as-needed \
    -Wl,--whole-archive "$built/libweft_mpich.a" -Wl,--no-whole-archive -lgcc_s -lpthread -lm -ldl
mv -f "$prefix/lib/$soname.new" "$prefix/lib/$soname"
for name in libmpi.so libmpich.so.12; do
    ln -sf $soname "$prefix/lib/$name"
done

sed "s/@VERSION@/$version/" "$here/wrappers/weft.pc.in" >"$prefix/lib/pkgconfig/weft.pc"
for name in mpi mpi-c mpi-cxx; do
    ln -sf weft.pc "$prefix/lib/pkgconfig/$name.pc"
done

wrap() {
    sed "s/_LANGUAGE/_$2/g; s/@COMPILER@/$3/; s/@VERSION@/$version/" "$here/wrappers/compiler.sh" >"$prefix/bin/$1"
    chmod 755 "$prefix/bin/$1"
}
wrap mpicc CC cc
wrap mpicxx CXX c++
ln -sf mpicxx "$prefix/bin/mpic++"
