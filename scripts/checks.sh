# The stages that lint the project and test the library. Sourced by ./dev.
# shellcheck shell=bash

gpu_tests=(--test gpu --test random --test trace --test files)

check_rust_format() {
    install_cargo_tool fmt rustfmt
    cargo fmt --all --check
}

check_rust_lint() {
    install_cargo_tool clippy clippy
    cargo clippy --release --workspace --all-targets -- -D warnings
}

check_shell() {
    install_commands shellcheck:shellcheck
    # The files in scripts/ share variables, so they are checked as parts of ./dev.
    tracked dev .ci/run '*.sh' ':!scripts' | xargs -0 shellcheck --external-sources --check-sourced
}

check_c_format() {
    install_commands clang-format:clang-format
    tracked '*.c' '*.h' '*.cpp' '*.hpp' ':!include/sluice.h' |
        xargs -0r clang-format --dry-run --Werror
}

check_c_lint() {
    install_commands clang-tidy:clang-tidy
    install_c_tools
    install_papi
    install_google_benchmark
    tidy c99 '*.c' ":!$mlir_source" ':!integrations/llama'
    tidy c++17 '*.cpp' ":!$mlir_source"
    tidy_llama
    tidy_mlir
}

check_python() {
    [[ $(tracked '*.py' | wc -c) != 0 ]] || return 0
    use_python_tools
    tracked '*.py' | xargs -0 ruff check --no-cache
    tracked '*.py' | xargs -0 ruff format --no-cache --check
    tracked '*.py' ':!*/tests/*' ':!tests/consumers' | xargs -0 mypy --strict --cache-dir "$target/mypy"
}

check_rust_tests() {
    use_system_lavapipe
    run_rust_tests
}

check_c_tests() {
    use_system_lavapipe
    build_c plain
    run_c plain
}

check_c_sanitized() {
    use_system_lavapipe
    build_c sanitized SANITIZE=address,undefined
    export LSAN_OPTIONS=suppressions=$root/c-tests/driver-leaks.supp:print_suppressions=0
    # A suppression cannot name a driver that a host has unloaded, so it is kept in memory.
    LD_PRELOAD=$(sed -n 's/.*"library_path": *"\(.*\)".*/\1/p' "$VK_DRIVER_FILES") \
    ASAN_OPTIONS=verify_asan_link_order=0 run_c sanitized
}

check_symbols() {
    local library=$release/libsluice.so exported
    build_release
    exported=$(nm --dynamic --defined-only --just-symbols "$library")
    grep -q '^sluice_' <<<"$exported" || die "libsluice.so exports no sluice_ symbol"
    ! grep -v '^sluice_' <<<"$exported" || die "libsluice.so exports the foreign symbols above"
    ! readelf --dynamic "$library" | grep 'NEEDED.*libvulkan' || die "libsluice.so links libvulkan"
}

check_rust_validated() {
    use_validation
    validated run_rust_tests --lib "${gpu_tests[@]}" -- --skip experts::
}

check_c_validated() {
    build_c plain
    use_validation
    validated run_c plain
}

check_planted_bugs() {
    use_validation
    use_test_layer
    run_rust_tests --test planted --test threads --test validation
}

# Without validation, which counts a failed submission as pending for good.
check_faults() {
    use_system_lavapipe
    use_test_layer
    run_rust_tests --test layered -- --skip packing::
    # The benchmark queues its passes ahead only on a GPU, which the layer presents.
    run_rust_tests --test program no_two_passes
}

check_rust_starved() {
    use_validation
    use_test_layer
    validated run_rust_tests --test layered -- --skip faults:: --skip unvalidated::
    # These are long, and test sizes, not order.
    for_each_starvation run_rust_tests "${gpu_tests[@]}" -- --skip experts:: \
        --skip a_ring_past_4_gib --skip a_long_chain_between_devices --skip passes_over_ten_times
    # One binding spans many experts, and the heuristic takes the others among them for read.
    VK_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=0 \
        for_each_starvation run_rust_tests --test gpu experts::
}

check_c_starved() {
    build_c plain
    use_validation
    use_test_layer
    for_each_starvation run_c plain transfers stream matmul offload fetch feed_forward embedding stream_matmul engine
}

for_each_starvation() {
    local settings
    for settings in starve=transfer starve=compute starve=universal queues=one; do
        echo "--- $settings"
        SLUICE_TEST_LAYER=$settings validated "$@"
    done
}

# The packages are those of `build_release`, so that nothing is compiled again.
run_rust_tests() {
    have_library libpfm.so.4 || apt_install libpfm4
    build_release
    cargo test --release --workspace "$@"
}

tracked() { git ls-files -z -- "$@"; }

# Headers are checked through the files that include them.
tidy() {
    local standard=$1 patterns=("${@:2}")
    tracked "${patterns[@]}" | xargs -0r -P "$(nproc)" -I{} \
        clang-tidy --quiet {} -- "-std=$standard" -D_GNU_SOURCE -isystem include
}

build_c() {
    install_c_tools
    build_release
    exclusively "c-$1" make -s -C "$root/c-tests" -j "$(nproc)" LIBRARY_DIR="$release" OUT="$target/c-tests/$1" "${@:2}"
}

# Runs the named programs of the build $1, or else all of them.
run_c() {
    have_library libpfm.so.4 || apt_install libpfm4
    local name status names=("${@:2}") failed=()
    ((${#names[@]} > 0)) || mapfile -t names < <(basename -s .c c-tests/*.c examples/*.c engine)
    for name in "${names[@]}"; do
        status=0
        echo "--- $name"
        timeout 300 "$target/c-tests/$1/$name" || status=$?
        if ((status == skipped_status)) && ! in_ci; then
            say "$name was skipped, in whole or in part"
        elif ((status != 0)); then
            failed+=("$name")
        fi
    done
    ((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
}

# The layer prints what it finds, and leaves the exit status alone.
validated() {
    local log=$logs/$stage.layers.log
    VK_LOADER_DEBUG=layer "$release/sluice" info >"$log" 2>&1
    grep -q 'Insert.* layer .*VK_LAYER_KHRONOS_validation' "$log" ||
        die "the validation layer does not load; see $log"
    "$@" 2>&1 | tee "$log"
    ! grep -E 'Validation (Error|Warning|Performance Warning)|VUID-|SYNC-HAZARD|test-layer: error' "$log" ||
        die "a layer reported the above; see $log"
}
