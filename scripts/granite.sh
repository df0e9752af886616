# The examples that run Granite's expert layers in C, Python and Rust. Sourced by ./dev.
# shellcheck shell=bash

check_granite() {
    local work=$target/granite
    use_python_tools
    use_python_package
    use_system_lavapipe
    mkdir -p "$work"
    cargo build --release "${build_options[@]}" --example granite
    cc -std=c99 -O1 "${strict_flags[@]}" -Iinclude examples/granite/granite.c -o "$work/granite" \
        "-L$release" -lsluice -lm "-Wl,-rpath,$release"
    PYTHONPATH=$PYTHONPATH:$llama_tools python3 tests/granite/check_granite.py \
        --c "$work/granite" --rust "$release/examples/granite" --cache "$cache/models" --work "$work"
}
