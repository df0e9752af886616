#!/usr/bin/env bash
# Builds llama-server from a release's source against that release's libraries, and puts it beside
# them. Nothing is optimised and there is no web page, since compiling is most of the test's time.
#
# Usage: build_server.sh PREFIX WORK_FOLDER
set -euo pipefail
prefix=$1
mkdir -p "$2/source"
cd "$2"
git -C "$prefix/source.git" archive HEAD common include ggml/include src vendor tools/{mtmd,server} \
    tools/ui/ui.{h,cpp}.in | tar x -C source

for file in ui.h ui.cpp; do
    sed -e '/#cmakedefine/d' -e 's/@N_ASSETS@/0/; s/@USE_GZIP@/false/; s/@[A-Z_]*@//' \
        "source/tools/ui/$file.in" >"$file"
done
# These many small files share their headers, so they are compiled in a few groups.
printf '#include "%s"\n' source/tools/mtmd/models/*.cpp |
    split --lines 16 --additional-suffix .cpp - models-

flags=(-w -DLLAMA_SUBPROCESS -I. -Isource/{.,common,include,ggml/include,vendor{,/hash},tools/mtmd})
compile() { xargs -P "$(nproc)" -n 1 "$@" -c; }
printf '%s\n' source/tools/server/*.cpp source/tools/mtmd/{clip,mtmd{,-audio,-helper*,-image}}.cpp \
    source/vendor/hash/{hash.cpp,sha1/sha1.c} ./*.cpp | compile c++ -std=c++17 "${flags[@]}"
printf '%s\n' source/vendor/hash/{xxhash,sha256}/*.c | compile cc "${flags[@]}"
c++ ./*.o -o "$prefix/bin/llama-server" -pthread -Wl,-rpath,"\$ORIGIN" \
    "$prefix"/lib/{libllama-common.so,libllama.*so,libggml.*so,libggml-base.so}
rm -r source ./*.{o,cpp,h}
