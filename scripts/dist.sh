# `./dev dist`, which builds a release's packages, and the stage that tests them. Sourced by ./dev.
# shellcheck shell=bash

oldest_glibc=2.28
# conda-forge's copy of that glibc, and a libgcc that runs on it.
old_system=$cache/glibc-$oldest_glibc
sysroot=$old_system/x86_64-conda-linux-gnu/sysroot
# Without -B and -L, Debian's compiler looks in its own system's folders first.
sysroot_options=("--sysroot=$sysroot" "-B$sysroot/usr/lib64" "-L$sysroot/lib64" "-L$old_system/lib")

run_dist() {
    local stage=dist crates=${CARGO_HOME:-$HOME/.cargo}/registry/src registry renamings=()
    cd "$root" || exit
    install_build_tools
    install_commands git:git
    prepare_dist
    say "building the packages, which takes some minutes"
    # A panic's message names its source file. Renaming the builder's folders in those compiles
    # every crate again, so it has a target folder of its own, and the test goes without it.
    export CARGO_TARGET_DIR=$target/dist-build
    cargo fetch --quiet --locked --manifest-path "$sluice_source/Cargo.toml"
    for registry in "$crates"/*; do
        renamings+=("--remap-path-prefix=$registry=crates")
    done
    build_packages "${renamings[@]}"
    ! grep -rlF "$crates" installed || die "the files above name the builder's folders"
    rm -rf "$target/dist"
    cp -r dist "$target/dist"
    printf '%s\n' "$target"/dist/*
}

install_old_system() {
    have micromamba || skip "it needs micromamba, to install glibc $oldest_glibc"
    micromamba create -q -y -p "$old_system" --override-channels -c conda-forge \
        "sysroot_linux-64=$oldest_glibc" libgcc
}

prepare_dist() {
    [[ $(uname -m) == x86_64 ]] || skip "the packages are for x86-64"
    install_packaging_tools
    install_commands python3:python3
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    fill_once "$old_system" install_old_system
    leave_checkout
}

# Fills the folder dist. All packages have the binaries of one build, whose flags for rustc are the arguments.
build_packages() {
    # Every user must be able to read what root installs.
    umask 022
    # The builder's own flags, such as target-cpu=native, would tie the packages to that machine.
    local -x CARGO_ENCODED_RUSTFLAGS
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && printf %s "$*")
    # Unlike RUSTFLAGS, this wrapper leaves the dependencies alone, so they are not compiled again.
    local -x RUSTC_WORKSPACE_WRAPPER=$outside/rustc-for-old-glibc
    # With -z defs, a function that the old glibc lacks fails the link, and not a user's program.
    cat >"$RUSTC_WORKSPACE_WRAPPER" <<END
#!/usr/bin/env bash
# Build scripts run on this system.
[[ \$* != *'--crate-name build_script_'* ]] || exec "\$@"
exec "\$@" $(printf -- '-Clink-arg=%q ' "${sysroot_options[@]}" -Wl,-z,defs)
END
    chmod +x "$RUSTC_WORKSPACE_WRAPPER"
    mkdir dist
    run_steps build_archive build_deb build_wheel
}

build_archive() {
    local name
    quietly cmake -S "$sluice_source" -B build -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_INSTALL_LIBDIR:PATH=lib
    quietly cmake --build build --parallel "$(nproc)"
    quietly cmake --install build --prefix "$outside/installed"
    [[ -f installed/share/doc/sluice/NOTICES-rust.html ]] ||
        die "this Rust lacks the notices of its standard library; install Rust with rustup"
    quietly cpack --config build/CPackConfig.cmake -B packages -G TGZ
    # CPack records the builder's user number, which would own the files after root unpacks them.
    name=$(basename packages/*.tar.gz .tar.gz)
    tar -xf "packages/$name.tar.gz" -C packages
    tar -czf "dist/$name.tar.gz" --owner=0 --group=0 --numeric-owner --sort=name -C packages "$name"
}

build_deb() {
    quietly cmake build -DCMAKE_INSTALL_LIBDIR:PATH=lib/x86_64-linux-gnu
    # dpkg-shlibdeps would go by this system's packages. Before Debian 11, libgcc's had another name.
    quietly cpack --config build/CPackConfig.cmake -B packages -G DEB -D CPACK_DEBIAN_PACKAGE_SHLIBDEPS=OFF \
        -D "CPACK_DEBIAN_PACKAGE_DEPENDS=libvulkan1, libc6 (>= $oldest_glibc), libgcc-s1 | libgcc1"
    mv packages/*.deb dist
}

# maturin writes the binding and the metadata. It cannot do so without compiling the library, so it
# does that quickly, and the release's library then takes that one's place.
build_wheel() {
    local wheel library data info notice
    printf '%s\n' "${python_versions[@]}" >versions.txt
    pip_into builder --constraint versions.txt maturin cffi wheel==0.45.1
    stop_optimising
    (
        cd "$sluice_source" || exit
        PATH=$outside/builder/bin:$PATH quietly maturin build --release --out ../draft \
            --compatibility "manylinux_${oldest_glibc/./_}" --auditwheel skip
    )
    quietly builder/bin/wheel unpack draft/*.whl --dest unpacked
    wheel=$(echo unpacked/*)
    library=$(compgen -G "$wheel/sluice/_native/*.so")
    cp installed/lib/libsluice.so "$library"
    # pip puts these under the environment's prefix, so the program finds its plug-in as in any install.
    data=$wheel/${wheel##*/}.data
    install -Dt "$data/scripts" installed/bin/sluice
    install -Dt "$data/data/lib/sluice" installed/lib/sluice/libsluice_llama.so
    info=$wheel/${wheel##*/}.dist-info
    install -Dt "$info/licenses" -m 644 installed/share/doc/sluice/*
    for notice in "$info"/licenses/NOTICES-*; do
        sed -i "1a License-File: ${notice##*/}" "$info/METADATA"
    done
    # maturin's list of components lacks the program's, and names the temporary folder.
    rm -rf "$info/sboms"
    quietly builder/bin/wheel pack "$wheel" --dest-dir dist
}

check_dist() {
    local drivers=${SLUICE_VALIDATION_PREFIX:-$cache/validation}
    use_system_lavapipe
    use_python_tools
    install_llama "$reference_llama"
    # Its lavapipe, unlike the system's, runs on the old glibc.
    exclusively validation install_validation "$drivers"
    prepare_dist
    stop_optimising
    build_packages
    quietly cmake --build build
    ! grep 'with cargo' "$outside/log" || die "cargo ran again, though nothing had changed"
    expect_untouched "$sluice_source"
    # From here on, nothing can lean on the build.
    rm -r build installed packages unpacked
    make_consumer
    run_steps dist_{unpack,contents,symbol_versions,deb} packaging_{install,find_package,pkg_config,rust_host} \
        dist_{old_glibc,without_tools}
}

dist_unpack() {
    # The space is meant.
    moved="$outside/moved install"
    libdir=$moved/lib
    mkdir "$moved"
    tar -xf dist/sluice-*-linux-x86_64.tar.gz --strip-components=1 -C "$moved"
    version=$("$moved/bin/sluice" --version | cut -d' ' -f2)
    dpkg-deb --extract "dist/sluice-vk_${version}_amd64.deb" deb
    pip_into venv --only-binary :all: --constraint versions.txt \
        "dist/sluice_vk-$version-py3-none-manylinux_${oldest_glibc/./_}_x86_64.whl"
}

dist_contents() {
    local file notices=$moved/share/doc/sluice site=(venv/lib/python3*/site-packages)
    for file in bin/sluice lib/sluice/libsluice_llama.so; do
        cmp "$moved/$file" "deb/usr/$file"
        cmp "$moved/$file" "venv/$file"
    done
    cmp "$libdir/libsluice.so" deb/usr/lib/x86_64-linux-gnu/libsluice.so
    cmp "$libdir/libsluice.so" "${site[0]}"/sluice/_native/*.so

    for file in LICENSE-APACHE LICENSE-MIT; do
        cmp "$sluice_source/$file" "$notices/$file"
    done
    [[ $(grep -A20 '^==== libloading-' "$notices/NOTICES-library") == *Copyright* ]] ||
        die "the library's notices lack libloading's"
    grep -q '^==== clap-' "$notices/NOTICES-program" || die "the program's notices lack clap's"
    cmp "$sluice_source/cmake/NOTICES-ggml" "$notices/NOTICES-ggml"
    for file in "$notices"/*; do
        grep -qx "License-File: ${file##*/}" "${site[0]}"/sluice_vk-*.dist-info/METADATA ||
            die "the wheel's metadata does not name ${file##*/}"
    done
    diff -r "$notices" deb/usr/share/doc/sluice
    diff -r "$notices" "${site[0]}"/sluice_vk-*.dist-info/licenses
    ! grep -hvxFf deb/usr/share/doc/sluice-vk/copyright "$notices"/* || die "the copyright file lacks the lines above"
}

dist_symbol_versions() {
    local file newest
    for file in bin/sluice lib/libsluice.so lib/sluice/libsluice_llama.so; do
        newest=$(readelf --version-info "$moved/$file" | grep -o 'GLIBC_[0-9A-Z_.]*' | sort -V | tail -1)
        printf '%s\n' "$newest" "GLIBC_$oldest_glibc" | sort -VC || die "$file needs $newest"
        ! readelf --dynamic "$moved/$file" | grep -E 'RPATH|RUNPATH' || die "$file names a folder to search"
    done
}

dist_deb() {
    [[ $(dpkg-deb --field dist/*.deb Depends) == "libvulkan1, libc6 (>= $oldest_glibc), "* ]] ||
        die "the .deb has other dependencies"
    [[ $(dpkg-deb --info dist/*.deb postinst) == *ldconfig* ]] || die "the .deb does not run ldconfig"
    run_consumer from-deb find_package -DCMAKE_PREFIX_PATH="$outside/deb/usr"
}

# Writes the script on-old-glibc, which runs a program with the old loader and none of this
# system's libraries. Then runs the program and both libraries with it.
dist_old_glibc() (
    use_lavapipe "$drivers"
    printf '#!/bin/sh\nexec "%s" --inhibit-cache --library-path "%s" "$@"\n' "$sysroot/lib64/ld-$oldest_glibc.so" \
        "$sysroot/lib64:$drivers/lib:$llama_home/$reference_llama/lib:$libdir" >on-old-glibc
    chmod +x on-old-glibc
    timeout 300 ./on-old-glibc "$moved/bin/sluice" bench --layers 1 --passes 1 --batch 1
    for library in -lsluice -l:libsluice.a; do
        cc "${sysroot_options[@]}" "$sluice_source/examples/stream_matmul.c" "-I$moved/include" \
            "-L$libdir" "$library" -lpthread -ldl -lm -o old-host
        timeout 300 ./on-old-glibc ./old-host
    done
)

# With nothing on the path, there is no Rust and no compiler.
dist_without_tools() (
    use_lavapipe "$drivers"
    bare=(env PATH=/nonexistent "XDG_RUNTIME_DIR=$outside")
    "${bare[@]}" venv/bin/python -c 'import sluice; sluice.Buffer(sluice.Device(), 1).upload(b"a").wait()'
    "${bare[@]}" "PYTHONPATH=$llama_tools:$llama_tests" "LD_LIBRARY_PATH=$drivers/lib" "$target/venv/bin/python" \
        "$root/tests/consumers/llama_server.py" "$llama_home/$reference_llama" "$outside/on-old-glibc" \
        "$moved" "$outside/deb/usr" "$outside/venv"
)
