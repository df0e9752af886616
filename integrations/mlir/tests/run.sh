#!/usr/bin/env bash
# Tests the plug-in and the runtime. Usage: run.sh BUILD_FOLDER LLVM_PREFIX
set -euo pipefail
shopt -s inherit_errexit

build=$(realpath "$1")
llvm=$2
PATH=$llvm/bin:$PATH
cd "$(dirname "${BASH_SOURCE[0]}")"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

bufferize='one-shot-bufferize{bufferize-function-boundaries}'
to_llvm="canonicalize,cse,$bufferize,canonicalize,cse,convert-perf-to-llvm,convert-linalg-to-loops,\
expand-strided-metadata,lower-affine,convert-scf-to-cf,convert-vector-to-llvm,convert-to-llvm,\
reconcile-unrealized-casts"

perf_opt() { mlir-opt --load-dialect-plugin="$build/libsluice_mlir_plugin.so" "$@"; }

apply() { perf_opt --pass-pipeline="builtin.module($1)" "${@:2}"; }

optimised_llvm_ir() { apply "$to_llvm" "$1" | mlir-translate --mlir-to-llvmir | opt -O3 -S; }

# Runs the module on stdin. Its stdout must match the CHECK lines of the file $1, and its stderr
# must be that file's STDERR lines and no others.
expect_run() {
    local expectations=$1 level=$2 errors=$scratch/stderr
    if ! apply "$to_llvm" | mlir-cpu-runner "$level" --entry-point-result=void \
        --shared-libs="$build/libsluice_mlir_runtime.so,$llvm/lib/libmlir_c_runner_utils.so" \
        2>"$errors" | FileCheck "$expectations"; then
        cat "$errors" >&2
        return 1
    fi
    if grep -q '// STDERR:' "$expectations"; then
        FileCheck "$expectations" --check-prefix=STDERR --implicit-check-not=sluice: <"$errors"
    else
        diff /dev/null "$errors"
    fi
}

test_syntax() {
    perf_opt syntax.mlir | perf_opt --mlir-print-op-generic | perf_opt --emit-bytecode | perf_opt |
        FileCheck syntax.mlir
}

test_invalid() {
    apply convert-perf-to-llvm --split-input-file --verify-diagnostics invalid.mlir >/dev/null
}

test_effects() {
    apply inline,canonicalize,cse,loop-invariant-code-motion effects.mlir | FileCheck effects.mlir
}

test_bufferization() { apply "$bufferize" bufferization.mlir | FileCheck bufferization.mlir; }

test_runtime_calls() {
    apply convert-perf-to-llvm --load-pass-plugin="$build/libsluice_mlir_plugin.so" \
        runtime_calls.mlir | FileCheck runtime_calls.mlir
}

test_sink() {
    optimised_llvm_ir sink.mlir | FileCheck sink.mlir
    grep -v perf.sink sink.mlir | optimised_llvm_ir - | FileCheck sink.mlir --check-prefix=WITHOUT
}

test_buffer_deallocation() {
    apply "$bufferize,buffer-deallocation-pipeline" deallocation.mlir | FileCheck deallocation.mlir
}

test_programs() {
    local program level
    for program in programs/*.mlir; do
        for level in -O0 -O3; do
            echo "    $program $level"
            # shellcheck disable=SC2094 # Both only read it.
            expect_run "$program" "$level" <"$program"
        done
    done
}

# With this attribute, a declaration calls the _mlir_ciface_ name.
test_older_tpp_names() {
    sed '/private @perf_/s/$/ attributes {llvm.emit_c_interface}/' programs/tpp_timer.mlir |
        expect_run programs/tpp_timer.mlir -O3
}

test_exported_symbols() {
    llvm-nm --dynamic --defined-only --just-symbol-name "$build/libsluice_mlir_runtime.so" |
        diff exported_symbols.txt -
}

for name in $(compgen -A function test_); do
    echo "--- ${name#test_}"
    "$name"
done
