# `./dev demo` and `./dev bench`. Sourced by ./dev.
# shellcheck shell=bash

demo_model=HuggingFaceTB/SmolLM2-135M-Instruct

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
    [[ $(od -An -tc -j8 -N1 "$partial") == *'{' ]] && mv "$partial" "$file"
)

prepare_program() {
    install_build_tools
    install_vulkan
    build_release
}

run_demo() {
    local endpoint=${HF_ENDPOINT:-https://huggingface.co}
    local model=$cache/models/$demo_model/model.safetensors
    prepare_program
    if [[ ! -f $model ]]; then
        say "downloading $demo_model (270 MB) to $model"
        if ! download "${endpoint%/}/$demo_model/resolve/main/model.safetensors" "$model"; then
            say "the model could not be downloaded (offline?); benchmarking generated weights"
            exec "$release/sluice" bench "$@"
        fi
    fi
    exec "$release/sluice" bench "$model" "$@"
}

run_benchmarks() {
    local source batch
    prepare_program
    for source in mapped pinned; do
        for batch in 512 balanced; do
            say "sluice bench --source $source --batch $batch $*"
            "$release/sluice" bench --source "$source" --batch "$batch" "$@"
        done
    done
}
