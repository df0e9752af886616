# `./dev test`. Sourced by ./dev.
# shellcheck shell=bash

# To add a stage, write check_NAME and list NAME here. Each runs in a subshell of its own, in the
# repository's root, and ends at its first failing command or at `skip REASON`.
stages=(
    rust_format rust_lint shell c_format c_lint python
    rust_tests c_tests c_sanitized symbols
    rust_validated c_validated planted_bugs faults rust_starved c_starved llama mlir
    arm_pmu formats smollm headers abi samples licences packaging python_package
)

skipped_status=77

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
    tidy c99 '*.c' ":!$mlir_source"
    tidy c++17 '*.cpp' ":!$mlir_source"
    tidy_mlir
}

check_python() {
    [[ $(tracked '*.py' | wc -c) != 0 ]] || return 0
    use_python_tools
    tracked '*.py' | xargs -0 ruff check --no-cache
    tracked '*.py' | xargs -0 ruff format --no-cache --check
    tracked '*.py' ':!*/tests/*' | xargs -0 mypy --strict --cache-dir "$target/mypy"
}

check_rust_tests() {
    use_system_lavapipe
    cargo test --release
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
    build_release
    # Tests are built apart from the run, so that a compiler's message is not taken for the layer's.
    cargo test --release -p sluice-vk --no-run
    validated cargo test --release -p sluice-vk -- --skip experts::
}

check_c_validated() {
    build_c plain
    use_validation
    validated run_c plain
}

check_planted_bugs() {
    use_validation
    use_test_layer
    cargo test --release -p sluice-test-layer
}

# Without validation, which counts a failed submission as pending for good.
check_faults() {
    use_system_lavapipe
    use_test_layer
    cargo test --release -p sluice-vk --test layered -- --skip packing::
    # The benchmark queues its passes ahead only on a GPU, which the layer presents.
    cargo test --release -p sluice-cli --test program no_two_passes
}

check_rust_starved() {
    use_validation
    use_test_layer
    build_release
    cargo test --release -p sluice-vk --test layered --test gpu --test random --test trace --no-run
    validated cargo test --release -p sluice-vk --test layered -- --skip faults::
    for_each_starvation cargo test --release -p sluice-vk --test gpu --test random --test trace \
        -- --skip experts::
    # One binding spans many experts, and the heuristic takes the others among them for read.
    VK_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=0 \
        for_each_starvation cargo test --release -p sluice-vk --test gpu experts::
}

check_c_starved() {
    build_c plain
    use_validation
    use_test_layer
    for_each_starvation run_c plain transfers stream matmul offload embedding stream_matmul engine
}

for_each_starvation() {
    local settings
    for settings in starve=transfer starve=compute starve=universal queues=one; do
        echo "--- $settings"
        SLUICE_TEST_LAYER=$settings validated "$@"
    done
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
    make -s -C "$root/c-tests" -j "$(nproc)" LIBRARY_DIR="$release" OUT="$target/c-tests/$1" "${@:2}"
}

# Runs the named programs of the build $1, or else all of them.
run_c() {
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
    local log=$target/validation.log
    VK_LOADER_DEBUG=layer "$release/sluice" info >"$log" 2>&1
    grep -q 'Insert.* layer .*VK_LAYER_KHRONOS_validation' "$log" ||
        die "the validation layer does not load; see $log"
    "$@" 2>&1 | tee "$log"
    ! grep -E 'Validation (Error|Warning|Performance Warning)|VUID-|SYNC-HAZARD|test-layer: error' "$log" ||
        die "a layer reported the above; see $log"
}

in_ci() { [[ ${CI:-} == true || ${CI:-} == 1 ]]; }

skip() {
    ! in_ci || die "$stage cannot be skipped in CI: $*"
    say "skipping $stage: $*"
    exit "$skipped_status"
}

run_checks() {
    local stage status failed=() skipped=()
    (($# > 0)) || set -- "${stages[@]}"
    for stage in "$@"; do
        declare -F "check_$stage" >/dev/null || die "there is no stage '$stage'; see ./dev help"
    done
    cd "$root" || exit
    install_build_tools
    install_commands git:git
    for stage in "$@"; do
        echo "=== $stage"
        # Inside `if` or before `||`, bash would ignore the stage's `set -e`.
        set +e
        (
            set -e
            "check_$stage"
        )
        status=$?
        set -e
        if ((status == skipped_status)) && ! in_ci; then
            skipped+=("$stage")
        elif ((status != 0)); then
            failed+=("$stage")
        fi
    done
    ((${#skipped[@]} == 0)) || say "skipped: ${skipped[*]}"
    ((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
    say "passed $(($# - ${#skipped[@]})) of $# stages"
}
