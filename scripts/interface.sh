# What a host builds against: the headers, the ABI, the manual's samples and the licences.
# Sourced by ./dev.
# shellcheck shell=bash

interface=$root/tests/interface
strict_flags=(-Wall -Wextra -pedantic -Werror)
# A dependency must offer one of these. Each lets a closed program link it.
allowed_licences='MIT|Apache-2.0|BSD-2-Clause|BSD-3-Clause|ISC|Zlib|Unicode-3.0'

# Builds the source $3 with the compiler $1 against the headers in $2, and runs it.
run_client() {
    local program=$target/interface/$stage-client
    "$1" "${strict_flags[@]}" "-I$2" "${@:3}" -o "$program" "-L$release" -lsluice "-Wl,-rpath,$release"
    "$program"
}

check_headers() {
    local compiler vulkan
    install_commands clang:clang
    install_c_tools
    for compiler in 'gcc -xc -std=c99' 'clang -xc -std=c99' 'g++ -xc++ -std=c++11' 'clang++ -xc++ -std=c++11'; do
        for vulkan in '' '#include <vulkan/vulkan.h>'; do
            # shellcheck disable=SC2086 # It has its flags.
            printf '%s\n' "$vulkan" '#include <sluice.h>' '#include <sluice.h>' "$vulkan" |
                $compiler "${strict_flags[@]}" -Iinclude -fsyntax-only -
        done
    done
    build_release
    use_system_lavapipe
    mkdir -p "$target/interface"
    for compiler in g++ clang++; do
        run_client "$compiler" include "$interface/handles.cpp" -std=c++17
        run_client "$compiler" include "$interface/handles.cpp" -std=c++17 -fno-exceptions -fno-rtti
        run_client "$compiler" include "$interface/variants.cpp" -std=c++17 -O2
    done
}

# The guard must say $2 of the header that the sed script $1 makes.
expect_abi_verdict() {
    local header=$target/interface/edited.h verdict
    sed -z "$1" include/sluice.h >"$header"
    verdict=$(python3 "$interface/abi.py" compare "$release/libsluice.so" --header "$header" 2>&1) || true
    [[ $verdict == *"$2"* ]] || die "the ABI guard did not say '$2' of $1: $verdict"
}

test_abi_guard() {
    mkdir -p "$target/interface"
    expect_abi_verdict 's/SLUICE_TYPE_F16 2/SLUICE_TYPE_F16 20/' 'lost: constant SLUICE_TYPE_F16'
    expect_abi_verdict 's/dst_offset,/@/; s/src_offset,/dst_offset,/; s/@/src_offset,/' 'lost: sluice_status sluice_copy('
    expect_abi_verdict 's/\(perf_desc {\s*uint32_t struct_size;\)/\1 uint32_t in_padding;/' 'inside the recorded size'
    expect_abi_verdict 's/} sluice_weight;/uint64_t more; &/' 'lost: struct sluice_weight size'
    expect_abi_verdict 's/} sluice_perf_desc;/uint64_t more; &/' 'has grown'
    expect_abi_verdict 's/uint32_t reserved;/uint32_t named;/' 'has grown'
}

check_abi() {
    local size
    install_commands python3:python3
    build_release
    use_system_lavapipe
    python3 "$interface/abi.py" compare "$release/libsluice.so"
    test_abi_guard
    for size in smaller larger; do
        mkdir -p "$target/interface/$size"
        python3 "$interface/abi.py" "$size" "$target/interface/$size/sluice.h"
        run_client cc "$target/interface/$size" "$interface/client.c" -std=c99 "-D${size^^}"
    done
}

check_samples() {
    install_commands python3:python3
    install_c_tools
    tracked '*.md' | xargs -0 python3 "$interface/samples.py"
}

# What is only built for tests is not shipped, and so is left out.
check_licences() {
    local listed package licence part
    listed=$(cargo tree --locked --edges normal,build --prefix none --format '{p}|{l}' | grep . | sort -u)
    [[ $listed == *'ash '* ]] || die "cargo listed no dependencies"
    while IFS='|' read -r package licence; do
        while read -r part; do
            grep -qwE "$allowed_licences" <<<"$part" || die "$package has the licence '$licence'"
        done <<<"${licence// AND /$'\n'}"
    done <<<"$listed"
}
