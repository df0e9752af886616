# Builds a host outside the checkout by each route of docs/install.md, and runs it. Sourced by ./dev.
# shellcheck shell=bash

# The routes that start from the source. Those that start from an install run in the stage `dist`,
# which has one.
check_packaging() {
    install_packaging_tools
    use_system_lavapipe
    leave_checkout
    stop_optimising
    make_consumer
    run_steps packaging_{refusals,fetch_content,perf_only,two_checkouts,own_deb,cargo_install}
    expect_untouched "$sluice_source"
}

install_packaging_tools() {
    install_commands cmake:cmake pkg-config:pkg-config dpkg-shlibdeps:dpkg-dev file:file
}

run_steps() {
    local step started
    for step in "$@"; do
        started=$SECONDS
        "$step"
        echo "--- $step: $((SECONDS - started)) s"
    done
}

quietly() {
    "$@" >"$outside/log" 2>&1 || {
        cat "$outside/log" >&2
        die "failed: $*"
    }
}

# The command after $1 must fail, and say $1. CMake wraps its messages.
expect_refusal() {
    ! "${@:2}" >"$outside/log" 2>&1 || die "not refused: ${*:2}"
    [[ $(tr -s ' \n' ' ' <"$outside/log") == *"$1"* ]] || die "no '$1' in: $(<"$outside/log")"
}

# $1 is nm's option for the symbols that a host sees in the library $2.
expect_only_sluice_symbols() {
    local symbols
    symbols=$(nm "$1" --defined-only --just-symbols "$2")
    grep -q '^sluice_perf_create$' <<<"$symbols" || die "$2 lacks Sluice's symbols"
    ! grep -v '^sluice_' <<<"$symbols" || die "$2 has the foreign symbols above"
}

# Runs with_shared and with_static in the folder $1.
run_both_hosts() {
    [[ $(readelf --dynamic "$1/with_shared") == *'[libsluice.so.0]'* ]] || die "$1 does not need the SONAME"
    [[ $(readelf --dynamic "$1/with_static") != *'[libsluice'* ]] || die "$1 is not linked statically"
    timeout 300 "$1/with_shared"
    timeout 300 "$1/with_static"
}

make_consumer() {
    cp -r "$sluice_source/tests/consumers/cmake" consumer
    mkdir consumer/manual consumer/third_party
    ln -s "$sluice_source" consumer/third_party/sluice
    # shellcheck disable=SC2016 # The backquotes are Markdown's.
    sed -n '/^```cmake/,/^```$/{s/^```.*//; s|SLUICE_GIT_URL|file://'"$sluice_source"'|; p}' "$sluice_source/docs/install.md" |
        awk -v RS= -F '\n' '{ split($NF, call, "("); print > ("consumer/manual/" call[1] ".cmake") }'
}

# In the folder $1, by the route $2.
configure_consumer() {
    cmake -S consumer -B "$1" -DROUTE="$2" \
        -DMAIN="$sluice_source/examples/stream_matmul.c" "${@:3}"
}

run_consumer() {
    quietly configure_consumer "$@"
    quietly cmake --build "$1" --parallel 2
    run_both_hosts "$1"
}

packaging_refusals() {
    local configure=(cmake -S "$sluice_source" -B refused)
    printf '#!/bin/sh\necho cargo 1.70.0\n' >old-cargo
    chmod +x old-cargo
    expect_refusal 'cargo 1.70.0 is too old' "${configure[@]}" -DSLUICE_CARGO="$outside/old-cargo"
    expect_refusal 'cargo does not run' "${configure[@]}" -DSLUICE_CARGO="$outside/no-cargo"
    expect_refusal 'cargo was not found' "${configure[@]}" -DSLUICE_CARGO=
    expect_refusal 'needs SLUICE_RUST_TARGET' cmake -S "$sluice_source" -B cross -DCMAKE_SYSTEM_NAME=Linux
}

# This step and the next three take the install $moved, with its $libdir and its $version.
packaging_install() {
    diff -r "$sluice_source/include" "$moved/include"
    [[ $(readlink "$libdir/libsluice.so") == libsluice.so.0 &&
        $(readlink "$libdir/libsluice.so.0") == "libsluice.so.$version" ]] || die "the version links are wrong"
    ! grep -rIF "$outside" "$moved" || die "the install names the folders above"
    expect_only_sluice_symbols --dynamic "$libdir/libsluice.so"
    expect_only_sluice_symbols --extern-only "$libdir/libsluice.a"
    diff <(nm -Dj --defined-only "$libdir/libsluice.so") <(nm -gj --defined-only "$libdir/libsluice.a")
}

packaging_find_package() {
    run_consumer found checked -DCMAKE_PREFIX_PATH="$moved" -DVERSION=0.1 '-DCOMPONENTS=vulkan;static'
    grep -qF "sluice_DIR:PATH=$moved" found/CMakeCache.txt || die "another Sluice was found"
    quietly configure_consumer found checked -DVERSION=0.0.1
    expect_refusal "version: $version" configure_consumer found checked -DVERSION=999
}

packaging_pkg_config() {
    local -x PKG_CONFIG_PATH=$libdir/pkgconfig
    local main=$sluice_source/examples/stream_matmul.c needed library
    mkdir pc
    pkg-config --exact-version="$version" sluice || die "sluice.pc has another version"
    # xargs undoes the quoting of the space.
    pkg-config --cflags --libs sluice | xargs cc "$main" -o pc/with_shared "-Wl,-rpath,$libdir" -lm
    pkg-config --cflags --libs sluice-static | xargs cc "$main" -o pc/with_static
    run_both_hosts pc

    # A new glibc has most of these in libc, so linking alone would not show that one is missing.
    rustc --crate-type=staticlib --print=native-static-libs=needed -o empty.a - </dev/null 2>/dev/null
    needed=$(<needed)
    [[ $needed == *-lc* ]] || die "rustc named no libraries"
    for library in $needed; do
        [[ " -lc -lgcc_s $(pkg-config --static --libs sluice) " == *" $library "* ]] ||
            die "the static link line lacks $library"
    done
}

packaging_rust_host() {
    local folder=$sluice_source/tests/consumers/rust
    rustc --edition=2024 --crate-type=staticlib "$folder/catcher.rs" -o host.a
    rustc --edition=2024 --crate-type=staticlib "$folder/catcher.rs" -o whole.a --cfg=localised
    cmake -DINPUT=whole.a -DOUTPUT=localised.a -DLINKER=ld.bfd -DREADELF=readelf -DOBJCOPY=objcopy -DAR=ar \
        -P "$sluice_source/cmake/localise.cmake"
    # A linker keeps the first group of a name, so both orders are tried.
    link_rust_host host.a localised.a "$libdir/libsluice.a"
    link_rust_host "$libdir/libsluice.a" localised.a host.a
}

link_rust_host() {
    cc "$sluice_source/tests/consumers/rust/main.c" "-I$moved/include" "$@" -lpthread -ldl -lm -o rust-host
    ./rust-host || die "a panic was not caught with: $*"
}

packaging_fetch_content() {
    run_consumer fetched FetchContent_MakeAvailable
    expect_untouched fetched/_deps/sluice-src
    quietly cmake --install fetched --prefix "$outside/unasked"
    [[ ! -e unasked && ! -e fetched/CPackConfig.cmake && ! -e fetched/_deps/sluice-build/bin/sluice ]] ||
        die "as a subproject, Sluice made more than its library"
}

packaging_perf_only() {
    local timer=-DMAIN=$sluice_source/tests/consumers/timer.c found=-DCMAKE_PREFIX_PATH=$outside/perf
    run_consumer vendored add_subdirectory "$timer" \
        -DSLUICE_VULKAN=OFF -DSLUICE_INSTALL=ON -DCMAKE_INSTALL_LIBDIR=lib
    quietly cmake --install vendored --prefix "$outside/perf"
    expect_only_sluice_symbols --dynamic perf/lib/libsluice.so
    expect_only_sluice_symbols --extern-only perf/lib/libsluice.a
    [[ $(nm --dynamic perf/lib/libsluice.so) != *sluice_device_create* ]] || die "the GPU half was built"
    run_consumer from-perf find_package "$timer" "$found"
    expect_refusal 'no component vulkan' configure_consumer from-perf checked "$timer" -DCOMPONENTS=vulkan
}

# The second is older than the first's build, which is still in cargo's folder.
packaging_two_checkouts() {
    cp -a "$sluice_source" other
    sed -i 's/no run has been started"/the other checkout"/' other/src/perf/region.rs
    touch -r other/Cargo.toml other/src/perf/region.rs
    quietly cmake -S other -B other-build -DSLUICE_VULKAN=OFF -DSLUICE_STATIC=OFF
    quietly cmake --build other-build
    grep -qF 'the other checkout' other-build/lib/libsluice.so || die "another checkout's library was taken"
}

# A .deb for this system alone, whose dependencies CPack works out.
packaging_own_deb() {
    quietly cpack --config other-build/CPackConfig.cmake -B packages
    [[ $(dpkg-deb --field packages/sluice-perf_*.deb Depends) == *libc6* ]] || die "the .deb lacks dependencies"
    [[ $(dpkg-deb --contents packages/sluice-perf_*.deb) == *usr/share/doc/sluice-perf/copyright* ]] ||
        die "the .deb lacks its copyright file"
}

packaging_cargo_install() {
    # This command does not look for the file by itself.
    quietly cargo install --config .cargo/config.toml --locked --git "file://$sluice_source" --root cargo sluice-cli
    quietly timeout 300 cargo/bin/sluice bench --layers 1
}
