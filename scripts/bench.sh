# `./dev demo` and `./dev bench`. Sourced by ./dev.
# shellcheck shell=bash

demo_model=HuggingFaceTB/SmolLM2-135M-Instruct
demo_folder=$cache/models/$demo_model

# The file appears whole or not at all.
download() (
    url=$1 file=$2
    mkdir -p "$(dirname "$file")" && partial=$(mktemp "$file.XXXXXX") || exit
    trap 'rm -f "$partial"' EXIT
    progress=(--silent --show-error)
    [[ ! -t 2 ]] || progress=(--progress-bar)
    curl --fail --location "${progress[@]}" --connect-timeout 15 --speed-limit 1 --speed-time 120 \
        --output "$partial" "$url" || exit
    # A captive portal answers with a page of its own. In safetensors, JSON starts at byte 8.
    [[ $file == *.json ]] && start=0 || start=8
    [[ $(od -An -tc -j"$start" -N1 "$partial") == *'{' ]] && mv "$partial" "$file"
)

prepare_program() {
    install_build_tools
    install_vulkan
    build_release
}

fetch_demo_file() {
    local endpoint=${HF_ENDPOINT:-https://huggingface.co}
    [[ ! -f $demo_folder/$1 ]] || return 0
    say "downloading $1 of $demo_model to $demo_folder"
    download "${endpoint%/}/$demo_model/resolve/main/$1" "$demo_folder/$1"
}

# Only the first layers are fetched, and converted to GGUF. The whole model takes 2.7 GB.
run_demo() {
    local name=ibm-granite/granite-3.1-1b-a400m-instruct layers=2
    local model=$cache/models/$name/$layers-layers.gguf
    prepare_program
    if [[ ! -f $model ]]; then
        # As a job, since before `||` bash would ignore a failure inside the function.
        use_python_tools &
        wait $! || {
            say "the tools that write a model could not be installed (offline?); using generated dense weights"
            exec "$release/sluice" bench "$@"
        }
        use_python_tools
        say "downloading $layers layers of $name (210 MB) to $model"
        if ! python3 "$llama_tools/convert_model.py" "$name" "$model" --layers "$layers" \
            --cache "$cache/models" 2>"$target/demo.log"; then
            say "the model could not be had, so a generated one stands in: $(tail -1 "$target/demo.log")"
            model=$target/generated-experts.gguf
            python3 "$llama_tools/make_model.py" half-experts-tiny "$model"
        fi
    fi
    exec "$release/sluice" bench "$model" --resident "$@"
}

run_stream_benchmark() {
    local source batch
    prepare_program
    for source in mapped pinned; do
        for batch in 512 balanced; do
            say "sluice bench --source $source --batch $batch $*"
            "$release/sluice" bench --source "$source" --batch "$batch" "$@"
        done
    done
}

run_engine_benchmark() {
    local source compute
    prepare_program
    build_c plain "$target/c-tests/plain/engine"
    for source in pinned ordinary; do
        for compute in light balanced; do
            say "engine --mode stream --source $source --compute $compute $*"
            "$target/c-tests/plain/engine" --mode stream --source "$source" --compute "$compute" "$@"
        done
        say "engine --mode experts --source $source $*"
        "$target/c-tests/plain/engine" --mode experts --source "$source" "$@"
    done
}

install_papi() { [[ -f /usr/include/papi.h ]] || apt_install libpapi-dev; }

run_perf_benchmark() {
    install_build_tools
    install_papi
    build_c plain "$target/c-tests/plain/perf_cost"
    "$target/c-tests/plain/perf_cost"
}

run_builds_benchmark() {
    (($# == 1)) || die "name the libsluice.so to compare this build with"
    install_build_tools
    build_c plain "$target/c-tests/plain/perf_builds"
    "$target/c-tests/plain/perf_builds" "$(realpath -m -- "$1")"
}

install_google_benchmark() {
    [[ -f /usr/include/benchmark/benchmark.h ]] || apt_install libbenchmark-dev
}

run_harness_benchmark() {
    install_build_tools
    install_google_benchmark
    build_c plain "$target/c-tests/plain/harness"
    "$target/c-tests/plain/harness"
}

run_scaling_benchmark() {
    prepare_program
    build_c plain "$target/c-tests/plain/scaling"
    "$target/c-tests/plain/scaling"
}

run_disk_benchmark() {
    prepare_program
    build_c plain "$target/c-tests/plain/disk"
    "$target/c-tests/plain/disk" "${1:-$target}"
}

# The expert cache's hit rates on the routing in the given files, or else on generated routing.
run_policy_benchmark() {
    local folder=$target/policy files=("$@")
    install_build_tools
    mkdir -p "$folder"
    if (($# == 0)); then
        use_python_tools
        files=("$folder/26x256.npy" "$folder/48x128.npy")
        PYTHONPATH=$llama_tools python3 -c 'import sys, numpy, routing
numpy.save(sys.argv[1], routing.generate(600, 26, 256))
numpy.save(sys.argv[2], routing.generate(600, 48, 128))' "${files[@]}"
    fi
    rustc --edition 2024 -O -o "$folder/policy" "$root/benches/policy.rs"
    "$folder/policy" "${files[@]}"
}

run_benchmarks() {
    case ${1:-} in
    stream) run_stream_benchmark "${@:2}" ;;
    engine) run_engine_benchmark "${@:2}" ;;
    perf) run_perf_benchmark ;;
    builds) run_builds_benchmark "${@:2}" ;;
    harness) run_harness_benchmark ;;
    scaling) run_scaling_benchmark ;;
    policy) run_policy_benchmark "${@:2}" ;;
    matmul) run_matmul_benchmark "${@:2}" ;;
    generation) run_generation_benchmark "${@:2}" ;;
    paging) run_llama_tool bench_paging.py "${@:2}" ;;
    disk) run_disk_benchmark "${@:2}" ;;
    llama) run_llama_benchmark "${@:2}" ;;
    '')
        run_stream_benchmark
        run_engine_benchmark
        run_perf_benchmark
        run_harness_benchmark
        run_scaling_benchmark
        run_disk_benchmark
        if "$release/sluice" info | grep '^Chosen.*llvmpipe' >/dev/null; then
            say "leaving out llama.cpp, whose models would take days on a CPU driver"
        else
            run_llama_benchmark >"$target/llama-bench.json"
            run_generation_benchmark >"$target/generation-bench.json"
            run_matmul_benchmark
        fi
        ;;
    *) die "there is no benchmark '$1'; see ./dev help" ;;
    esac
}
