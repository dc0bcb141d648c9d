#!/bin/bash
# Runs the compiler with what a program needs to use Weft. It finds Weft from its own place on disk.
set -eu

prefix=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
read -r language libraries <<<"@LANGUAGE@ @LIBRARIES@"
read -ra libraries <<<"$libraries"
read -ra usual <<<"@COMPILERS@"
for found in "${usual[@]}" "${usual[0]}"; do
    ! type -P "$found" >/dev/null || break
done
ours=WEFT_$language mpich=MPICH_$language
# A chosen compiler may be several words, as in "ccache gcc".
read -ra compiler <<<"${!ours:-${!mpich:-$found}}"
for argument; do
    case $argument in -cc=* | -cxx=* | -fc=* | -f77=* | -f90=*) read -ra compiler <<<"${argument#*=}" ;; esac
done

compile=("-I$prefix/@INCLUDE@")
if [[ $language == FC ]]; then
    flags=$("$prefix/lib/weft/fortran-flags" "${compiler[@]}")
    mapfile -t flags <<<"$flags"
    compile=("${flags[@]}" "${compile[@]}")
fi
# -Wl would split a path at its commas.
link=("-L$prefix/lib" -Xlinker -rpath -Xlinker "$prefix/lib" "${libraries[@]}")

# Prints a command that a shell reads back as the same words. Quotes open after -I or -L, as CMake expects.
show() {
    local word flag words=()
    for word; do
        if [[ ! $word =~ ^[[:alnum:]_./,:=+@%-]+$ ]]; then
            flag=
            [[ $word != -[IL]* ]] || flag=${word:0:2}
            word=$flag\"$(printf '%s.' "${word#"$flag"}" | sed 's/[\\"$`]/\\&/g')
            word=${word%.}\"
        fi
        words+=("$word")
    done
    printf '%s\n' "${words[*]}"
    exit
}

run='exec'
links=true
arguments=()
for argument; do
    case $argument in
    -show | -showme | --showme | -link-info | -link_info) run=show ;;
    -compile-info | -compile_info) run=show links=false ;;
    -showme:compile | --showme:compile | -show-compile-info) show "${compile[@]}" ;;
    -showme:link | --showme:link | -show-link-info) show "${link[@]}" ;;
    -showme:incdirs | --showme:incdirs) show "$prefix/@INCLUDE@" ;;
    -showme:moddir) exec printf '%s\n' "${compile[0]#-I}" ;;
    -showme:libdirs | --showme:libdirs) show "$prefix/lib" ;;
    -showme:version | --showme:version) show Weft @VERSION@ ;;
    -cc=* | -cxx=* | -fc=* | -f77=* | -f90=*) ;;
    -c | -S | -E | -M | -MM | -fsyntax-only) links=false arguments+=("$argument") ;;
    *) arguments+=("$argument") ;;
    esac
done
# Asked only about itself, or nothing, the compiler must not be given a library to link.
[[ $run == show || ! ${arguments[*]} =~ ^(-v)?$ ]] || links=false
$links || link=()

$run "${compiler[@]}" "${compile[@]}" "${arguments[@]}" "${link[@]}"
