#!/usr/bin/env bash
# Installs llama-cpp-python in FOLDER/venv, and the llama.cpp that it comes with in FOLDER/build/bin.
# It has no Vulkan wheel on PyPI, and its ggml differs from that of every build at hand.
#
# Usage: build_binding.sh VERSION FOLDER
set -euo pipefail
version=$1 folder=$2
mkdir -p "$folder"
cd "$folder"
micromamba create -q -y -p "$folder/tools" --override-channels -c conda-forge \
    cmake ninja shaderc spirv-headers libvulkan-headers libvulkan-loader
python3 -m venv venv
pip=(venv/bin/pip -q --disable-pip-version-check)
"${pip[@]}" download --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
mkdir source
tar xzf ./*.tar.gz -C source --strip-components=1
CMAKE_ARGS=-DLLAMA_BUILD=OFF "${pip[@]}" install ./source

# Optimised shaders, and those for optional extensions, would take most of an hour to compile.
cat >glslc <<END
#!/usr/bin/env bash
if [[ \$* == *feature-tests/* ]]; then
    sed -n 's/^#extension \([^ ]*\).*/extension not supported: \1/p' "\${!#}" >&2
    exit 1
fi
for word; do [[ \$word == -O ]] || words+=("\$word"); done
exec "$folder/tools/bin/glslc" "\${words[@]}"
END
chmod +x glslc
tools/bin/cmake -S source/vendor/llama.cpp -B build -G Ninja --log-level WARNING \
    -DCMAKE_MAKE_PROGRAM="$folder/tools/bin/ninja" -DCMAKE_PREFIX_PATH="$folder/tools" \
    -DCMAKE_BUILD_TYPE=None \
    -DBUILD_SHARED_LIBS=ON -DGGML_VULKAN=ON -DVulkan_GLSLC_EXECUTABLE="$folder/glslc" \
    -DGGML_{NATIVE,OPENMP,CCACHE}=OFF -DLLAMA_BUILD_{COMMON,TOOLS,EXAMPLES,TESTS,APP}=OFF
PATH=$folder/tools/bin:$PATH cmake --build build --target llama --parallel "$(nproc)"
rm -r source build/{ggml,src} ./*.tar.gz
