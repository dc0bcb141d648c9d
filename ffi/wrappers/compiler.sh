#!/bin/bash
# Runs the compiler with what a program needs to use Weft. It finds Weft from its own place on disk.
set -eu

prefix=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
# A chosen compiler may be several words, as in "ccache gcc".
read -ra compiler <<<"${WEFT_LANGUAGE:-${MPICH_LANGUAGE:-@COMPILER@}}"
compile=("-I$prefix/include")
# -Wl would split a path at its commas.
link=("-L$prefix/lib" -Xlinker -rpath -Xlinker "$prefix/lib" -lmpi)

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
    -showme:incdirs | --showme:incdirs) show "$prefix/include" ;;
    -showme:libdirs | --showme:libdirs) show "$prefix/lib" ;;
    -showme:version | --showme:version) show Weft @VERSION@ ;;
    -cc=* | -cxx=*) read -ra compiler <<<"${argument#*=}" ;;
    -c | -S | -E | -M | -MM | -fsyntax-only) links=false arguments+=("$argument") ;;
    *) arguments+=("$argument") ;;
    esac
done
# Asked only about itself, or nothing, the compiler must not be given a library to link.
[[ $run == show || ! ${arguments[*]} =~ ^(-v)?$ ]] || links=false
$links || link=()

$run "${compiler[@]}" "${compile[@]}" "${arguments[@]}" "${link[@]}"
