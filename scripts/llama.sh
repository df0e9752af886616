# llama.cpp and its models, for the plug-in's tests and benchmark. Sourced by ./dev.
# shellcheck shell=bash

llama_build=9222
older_llama_builds=(8646 8606)
# It has no Vulkan backend, and a ggml whose layout the plug-in does not know.
unsupported_llama_build=7880
llama_home=$cache/llama.cpp
llama_tools=$root/integrations/llama/tools
no_blas=$target/no_blas.so

install_llama() {
    local prefix=$llama_home/$1
    [[ ! -f $prefix/installed ]] || return 0
    have micromamba || skip "it needs micromamba, to install llama.cpp"
    say "installing llama.cpp build $1 in $prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "llama.cpp=$1=cpu*" >&2
    touch "$prefix/installed"
}

use_llama() {
    install_llama "$llama_build"
    use_python_tools
    build_release
    cc -shared -fPIC "$llama_tools/no_blas.c" -o "$no_blas"
}

check_llama() {
    local build file
    use_llama
    for build in "${older_llama_builds[@]}" "$unsupported_llama_build"; do
        install_llama "$build"
    done
    for file in model.safetensors config.json tokenizer.json tokenizer_config.json; do
        fetch_demo_file "$file" || skip "it needs $demo_model, which could not be downloaded"
    done
    use_validation
    use_test_layer
    LLAMA_HOME=$llama_home LLAMA_BUILDS="$llama_build ${older_llama_builds[*]}" \
        LLAMA_UNSUPPORTED=$unsupported_llama_build SLUICE_PROGRAM=$release/sluice NO_BLAS=$no_blas \
        SMOLLM=$demo_folder pytest -q -p no:cacheprovider integrations/llama/tests
}

run_llama_benchmark() {
    local stage=bench
    prepare_program
    use_llama
    python3 "$llama_tools/bench.py" --prefix "$llama_home/$llama_build" --sluice "$release/sluice" \
        --no-blas "$no_blas" --models "$cache/models" "$@"
}
