# Runs the stages of `./dev check` and `./dev test` side by side. Sourced by ./dev.
# shellcheck shell=bash

# To add a stage, write check_NAME and list NAME here. Each runs in a subshell of its own, in the
# repository's root, and ends at its first failing command or at `skip REASON`. Stages start in the
# order of their list, so long ones come first.
quick_stages=(rust_tests rust_lint c_tests python shell rust_format c_format symbols)
stages=(
    dist arm_pmu c_lint formats llama rust_starved python_package mlir c_starved rust_validated packaging
    drivers faults smollm granite planted_bugs c_validated c_sanitized headers abi samples licences
    "${quick_stages[@]}"
)
slow_stages=(all_formats feed_forward_types other_kernels llama_more llama_hosts llama_releases torch)

skipped_status=77
logs=$target/logs

in_ci() { [[ ${CI:-} == true || ${CI:-} == 1 ]]; }

skip() {
    ! in_ci || die "$stage cannot be skipped in CI: $*"
    say "skipping $stage: $*"
    exit "$skipped_status"
}

# Prints the verdict and the times, and leaves the verdict in a file.
run_stage() {
    local stage=$1 started=$SECONDS status verdict=FAILED
    # Inside `if` or before `||`, bash would ignore the stage's `set -e`.
    set +e
    if $is_alone; then
        (
            set -e
            "check_$stage"
        )
    else
        (
            set -e
            "check_$stage"
        ) &>"$logs/$stage.log" </dev/null
    fi
    status=$?
    set -e
    if ((status == 0)); then
        verdict=passed
    elif ((status == skipped_status)) && ! in_ci; then
        verdict=skipped
        $is_alone || tail -1 "$logs/$stage.log"
    else
        $is_alone || tail -n 200 "$logs/$stage.log"
    fi
    echo "$verdict" >"$logs/$stage.verdict"
    # Not through a pipe, in whose subshell `times` would have no children.
    times >"$logs/$stage.times"
    printf '=== %-16s %-8s %4d s, %4d s of CPU\n' "$stage" "$verdict" $((SECONDS - started)) \
        "$(awk -F '[ms]' 'END { print int(60 * ($1 + $3) + $2 + $4) }' "$logs/$stage.times")"
}

# Background jobs ignore Ctrl-C, so it is passed on to each process below $1.
stop_descendants() {
    local child children
    children=$(pgrep -P "$1") || return 0
    for child in $children; do
        stop_descendants "$child"
        kill "$child" 2>/dev/null || true
    done
}

run_stages() {
    local stage running=0 is_alone=false failed=() skipped=()
    for stage in "$@"; do
        declare -F "check_$stage" >/dev/null || die "there is no stage '$stage'; see ./dev help"
    done
    cd "$root" || exit
    install_build_tools
    install_commands git:git pgrep:procps
    build_options=(--workspace --lib --bins --test '*')
    mkdir -p "$logs"
    trap 'stop_descendants $$; exit 130' INT TERM
    (($# > 1)) || is_alone=true
    $is_alone || say "running $# stages, $(nproc) at a time; their output is in $logs"
    for stage in "$@"; do
        ((running++ < $(nproc))) || wait -n
        echo FAILED >"$logs/$stage.verdict"
        run_stage "$stage" &
    done
    wait
    for stage in "$@"; do
        case $(<"$logs/$stage.verdict") in
        passed) ;;
        skipped) skipped+=("$stage") ;;
        *) failed+=("$stage") ;;
        esac
    done
    ((${#skipped[@]} == 0)) || say "skipped: ${skipped[*]}"
    ((${#failed[@]} == 0)) || die "failed after $SECONDS s: ${failed[*]}"
    say "passed $(($# - ${#skipped[@]})) of $# stages in $SECONDS s"
}

run_tests() {
    case $* in
    '') run_stages "${stages[@]}" ;;
    all) run_stages "${slow_stages[@]}" "${stages[@]}" ;;
    *) run_stages "$@" ;;
    esac
}
