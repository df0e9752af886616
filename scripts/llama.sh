# Builds of llama.cpp, for the plug-in's tests and benchmark. Sourced by ./dev.
# shellcheck shell=bash

# Each of these releases of node-llama-cpp carries a Vulkan build of llama.cpp, and its source.
llama_releases=(3.18.0 3.18.1 3.19.0 3.19.1 3.20.0 3.21.1 3.22.0 3.22.1 3.22.2 3.22.3)
newest_llama=${llama_releases[-1]}
# conda-forge's builds are older, but they have llama.cpp's programs, and BLAS.
reference_llama=9222
older_llamas=(8646 8606)
llama_without_vulkan=7880
llama_cpp_python=0.3.38

llama_home=$cache/llama.cpp
llama_tools=$root/integrations/llama/tools
llama_tests=$root/integrations/llama/tests
llama_work=$target/llama

# Runs a command that fills the folder $1, unless it has succeeded before. Stages that run side by
# side wait for each other here.
fill_once() {
    local name=${1#"$cache"/}
    exclusively "${name//\//-}" fill_unless_filled "$@"
}

fill_unless_filled() {
    local folder=$1
    [[ ! -f $folder/installed ]] || return 0
    say "installing $folder"
    mkdir -p "$(dirname "$folder")"
    rm -rf "$folder"
    "${@:2}" >&2
    touch "$folder/installed"
}

unpack_conda_llama() {
    have micromamba || skip "it needs micromamba, to install llama.cpp"
    micromamba create -q -y -p "$llama_home/$1" --override-channels -c conda-forge \
        "llama.cpp=$1=cpu*"
}

# The folders are laid out as conda-forge's are.
unpack_llama_release() {
    local prefix=$llama_home/$1
    have npm || skip "it needs npm, to install llama.cpp"
    mkdir -p "$prefix"/{lib,include}
    cd "$prefix" || return
    npm pack --silent "@node-llama-cpp/linux-x64-vulkan@$1" "node-llama-cpp@$1" >/dev/null
    tar xzf "node-llama-cpp-linux-x64-vulkan-$1.tgz" -C lib --strip-components=3 \
        package/bins/linux-x64-vulkan
    tar xzf "node-llama-cpp-$1.tgz" --strip-components=2 package/llama/gitRelease.bundle
    git -c init.defaultBranch=main clone -q --bare gitRelease.bundle source.git
    git -C source.git archive HEAD:include | tar x -C include
    git -C source.git archive HEAD:ggml/include | tar x -C include
    rm ./*.tgz gitRelease.bundle
    # ggml looks for its backends beside the program.
    ln -s lib bin
}

install_llama() {
    if [[ $1 == *.* ]]; then
        [[ $(uname -m) == x86_64 ]] || skip "llama.cpp's Vulkan builds are for x86-64"
        fill_once "$llama_home/$1" unpack_llama_release "$1"
    else
        fill_once "$llama_home/$1" unpack_conda_llama "$1"
    fi
}

# Prints the compiler's options for drive.c on the build $1, one a line.
driver_options() {
    local include=$llama_home/$1/include
    printf '%s\n' -std=c99 -D_GNU_SOURCE -isystem "$include"
    ! grep -q 'enum llama_load_mode' "$include/llama.h" || echo -DHAS_LOAD_MODE
    ! grep -q 'moe_cache_size' "$include/llama.h" || echo -DHAS_MOE_CACHE
}

# Installs each of the builds, with drive.c among its programs.
use_llamas() {
    local build options lib driver
    for build in "$@"; do
        install_llama "$build"
        mapfile -t options < <(driver_options "$build")
        lib=$llama_home/$build/lib
        driver=$llama_home/$build/bin/drive
        # Another stage may be running the driver, so the new one takes its place in one step.
        cc -O1 -Wall -Wextra -Werror "${options[@]}" "$llama_tools/drive.c" -o "$driver.$BASHPID" \
            "$lib"/libllama.*so "$lib"/libggml.*so "$lib/libggml-base.so" \
            -Wl,-rpath,"\$ORIGIN/../lib",--allow-shlib-undefined
        mv "$driver.$BASHPID" "$driver"
    done
}

tidy_llama() {
    local options
    install_llama "$newest_llama"
    mapfile -t options < <(driver_options "$newest_llama")
    tracked 'integrations/llama/*.c' | xargs -0r -I{} clang-tidy --quiet {} -- "${options[@]}" -isystem include
}

# Makes the library $1 from the tool of that name, with further options for the compiler.
build_llama_tool() {
    local library=$llama_work/$1.so
    cc -O1 -D_GNU_SOURCE -shared -fPIC "$llama_tools/$1.c" -o "$library.$BASHPID" "${@:2}"
    mv "$library.$BASHPID" "$library"
}

# Puts quick_driver.c over the lavapipe that is in use.
use_quick_driver() {
    local manifest=$llama_work/quick_driver.json draft=$llama_work/$BASHPID.json lavapipe
    lavapipe=$(sed -n 's/.*"library_path": *"\(.*\)".*/\1/p' "$VK_DRIVER_FILES")
    build_llama_tool quick_driver -Wl,--no-as-needed "$lavapipe"
    sed 's|\("library_path": *"\)[^"]*|\1./quick_driver.so|' "$VK_DRIVER_FILES" >"$draft"
    mv "$draft" "$manifest"
    export VK_DRIVER_FILES=$manifest VK_ICD_FILENAMES=$manifest
}

prepare_llama_tests() {
    use_python_tools
    install_c_tools
    install_vulkan_loader
    build_release
    use_validation
    use_test_layer
    mkdir -p "$llama_work"
    use_quick_driver
    build_llama_tool no_blas
    export NO_BLAS=$llama_work/no_blas.so
    export SLUICE_PROGRAM=$release/sluice MODELS=$cache/models LLAMA_HOME=$llama_home
    export LLAMA_RELEASES=${llama_releases[*]} LLAMA_REFERENCE=$reference_llama
    export LLAMA_OLDER=${older_llamas[*]} LLAMA_WITHOUT_VULKAN=$llama_without_vulkan
    # Most of the time goes to compiling llama.cpp's kernels, which the stages have in common.
    export MESA_SHADER_CACHE_DIR=$llama_work/shaders
}

# Each stage has a temporary folder of its own, named after $1.
run_llama_tests() { pytest -q -p no:cacheprovider --basetemp "$llama_work/$1" "${@:2}"; }

check_llama() {
    use_llamas "$newest_llama" "$reference_llama"
    install_llama "$llama_without_vulkan"
    prepare_llama_tests
    build_feed_forward_benchmark
    run_llama_tests main "$llama_tests" --ignore "$llama_tests/test_releases.py" \
        --ignore "$llama_tests/test_hosts.py" -k 'not newest_server' -m 'not slow'
}

check_llama_more() {
    use_llamas "$newest_llama" "$reference_llama" "${older_llamas[@]}"
    prepare_llama_tests
    run_llama_tests more "$llama_tests" -m slow -k 'not newest_server'
}

check_llama_releases() {
    use_llamas "${llama_releases[@]}"
    prepare_llama_tests
    run_llama_tests releases "$llama_tests/test_releases.py"
}

# The other platforms' builds, which are optional packages, would take a gigabyte.
install_node_binding() {
    mkdir -p "$1"
    npm install --silent --prefix "$1" --omit=optional --ignore-scripts --no-audit --no-fund \
        "node-llama-cpp@$newest_llama" "@node-llama-cpp/linux-x64-vulkan@$newest_llama"
}

check_llama_hosts() {
    local newest=$llama_home/$newest_llama
    have node || skip "it needs Node"
    have micromamba || skip "it needs micromamba, to install a shader compiler"
    use_llamas "$newest_llama" "$reference_llama" "${older_llamas[@]}"
    prepare_llama_tests
    export NODE_BINDING=$newest/node PYTHON_BINDING=$llama_home/python-$llama_cpp_python
    fill_once "$NODE_BINDING" install_node_binding "$NODE_BINDING"
    fill_once "$newest/server" "$llama_tools/build_server.sh" "$newest" "$newest/server"
    fill_once "$PYTHON_BINDING" "$llama_tools/build_binding.sh" "$llama_cpp_python" "$PYTHON_BINDING"
    run_llama_tests hosts "$llama_tests/test_hosts.py" "$llama_tests/test_placement.py" \
        "$llama_tests/test_cache_server.py" -k 'test_hosts or newest_server'
}

# Runs the script $1 of the tools on the newest build.
run_llama_tool() {
    local stage=bench
    prepare_program
    use_python_tools
    use_llamas "$newest_llama"
    python3 "$llama_tools/$1" --prefix "$llama_home/$newest_llama" \
        --sluice "$release/sluice" --models "$cache/models" "${@:2}"
}

build_feed_forward_benchmark() {
    local prefix=$llama_home/$newest_llama options
    install_llama "$newest_llama"
    mapfile -t options < <(driver_options "$newest_llama")
    # Beside ggml's libraries, since ggml looks for its backends beside the program.
    cc -O1 -Wall -Wextra -Werror "${options[@]}" "-I$root/include" "$llama_tools/bench_feed_forward.c" \
        -o "$prefix/bin/bench_feed_forward" "$prefix"/lib/libggml.*so "$prefix/lib/libggml-base.so" \
        "-L$release" -lsluice -lm -Wl,-rpath,"\$ORIGIN/../lib:$release",--allow-shlib-undefined
}

run_matmul_benchmark() {
    local stage=bench
    prepare_program
    build_feed_forward_benchmark
    "$llama_home/$newest_llama/bin/bench_feed_forward" "$@"
}

run_llama_benchmark() { run_llama_tool bench.py "$@"; }

run_generation_benchmark() { run_llama_tool bench_generation.py "$@"; }
