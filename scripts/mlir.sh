# The perf dialect for MLIR: its build, tests and lint. Sourced by ./dev.
# shellcheck shell=bash

mlir_source=integrations/mlir
mlir_build=$target/mlir
llvm_prefix=/usr/lib/llvm-19

install_mlir() {
    local pair missing=()
    install_commands cmake:cmake
    for pair in bin/mlir-opt:mlir-19-tools bin/FileCheck:llvm-19-tools bin/opt:llvm-19 \
        lib/cmake/mlir:libmlir-19-dev include/llvm:llvm-19-dev; do
        [[ -e $llvm_prefix/${pair%%:*} ]] || missing+=("${pair#*:}")
    done
    # In a subshell, since apt_install exits on a system that has no MLIR 19.
    ((${#missing[@]} == 0)) || (apt_install "${missing[@]}") || skip "it needs MLIR 19"
}

# Builds the CMake target $1.
build_mlir() {
    cmake -S "$root/$mlir_source" -B "$mlir_build" --log-level=WARNING \
        -DMLIR_DIR="$llvm_prefix/lib/cmake/mlir" -DSLUICE_LIBRARY_DIR="$release" >/dev/null
    cmake --build "$mlir_build" --target "$1"
}

check_mlir() {
    install_mlir
    build_release
    exclusively mlir build_mlir all
    "$mlir_source/tests/run.sh" "$mlir_build" "$llvm_prefix"
    "$mlir_source/tests/manual.sh" "$mlir_build"
}

# The plug-in is checked as one file, since MLIR's headers take most of the time. The analyzer
# follows included sources only from a file with UnifiedSource in its name.
tidy_mlir() {
    local unified=$mlir_build/UnifiedSource.cpp
    tidy c11 "$mlir_source/*.c"
    install_mlir
    exclusively mlir build_mlir sluice_mlir_generated
    tracked "$mlir_source/*.cpp" |
        xargs -0 printf '#include "%s" // NOLINT(bugprone-suspicious-include)\n' >"$unified"
    clang-tidy --quiet --config-file=.clang-tidy "$unified" -- -std=c++17 -DNDEBUG -iquote . \
        -isystem "$llvm_prefix/include" -isystem "$mlir_build/generated"
}
