# The counters on QEMU's Arm PMU, whose counts are exact. Sourced by ./dev.
# shellcheck shell=bash

arm_triple=aarch64-unknown-linux-gnu
arm_home=$cache/arm
arm_out=$target/arm

# Downloads the packages $3... for the architecture $2, and what they depend on, to $1/archives.
# Apt sees an empty system with lists of its own, so the host's packages stay as they are.
download_packages() {
    local state=$1 architecture=$2
    local options=(-qq -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state"
        -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
        -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)
    rm -rf "$state"
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    # One dead repository fails the update, though the packages may come from another.
    apt-get "${options[@]}" update >&2 || true
    apt-get "${options[@]}" install -y --download-only --no-install-recommends "${@:3}" >&2 ||
        skip "it needs Debian's ${*:3} for $architecture, which could not be downloaded"
}

# They are only unpacked: installing them can remove gcc-multilib or a newer qemu-utils.
install_arm_tools() {
    local prefix=$arm_home/tools state=$arm_home/apt package
    [[ ! -f $prefix/installed ]] || return 0
    say "unpacking QEMU and a cross compiler in $prefix"
    download_packages "$state" "$(dpkg --print-architecture)" \
        qemu-system-arm gcc-aarch64-linux-gnu libc6-dev-arm64-cross cpio
    # The C library must be the one that belongs to the host's loader.
    rm "$state"/archives/libc6_*.deb
    mkdir -p "$prefix"
    for package in "$state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$prefix"
    done
    rm -r "$state"
    touch "$prefix/installed"
}

install_arm_kernel() {
    local state=$arm_home/apt
    [[ ! -f $arm_home/vmlinuz ]] || return 0
    say "unpacking an arm64 kernel in $arm_home"
    download_packages "$state" arm64 linux-image-cloud-arm64
    dpkg-deb --fsys-tarfile "$state"/archives/linux-image-[0-9]*.deb |
        tar -xO --wildcards './boot/vmlinuz-*' >"$state/vmlinuz"
    mv "$state/vmlinuz" "$arm_home"
    rm -r "$state"
}

install_arm_rust() {
    local prefix=$arm_home/rust
    [[ ! -f $prefix/installed ]] || return 0
    have micromamba || skip "it needs micromamba, to install Rust for Arm"
    say "installing Rust for Arm in $prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge \
        rust=1.94 "rust-std-$arm_triple=1.94" >&2
    touch "$prefix/installed"
}

run_arm_tool() {
    local prefix=$arm_home/tools libraries
    libraries=lib/$(cc -print-multiarch)
    PATH=$prefix/usr/bin:$prefix/bin LD_LIBRARY_PATH=$prefix/usr/$libraries:$prefix/$libraries "$@"
}

build_arm_library() {
    PATH=$arm_home/rust/bin:$PATH CARGO_TARGET_DIR=$arm_out \
        cargo rustc --release --lib --no-default-features --crate-type staticlib --target "$arm_triple"
}

build_arm_initrd() {
    run_arm_tool aarch64-linux-gnu-gcc --sysroot="$arm_home/tools" -static -pthread -O1 \
        -std=c99 -D_GNU_SOURCE -Wall -Wextra -pedantic -Werror -Iinclude tests/arm/*.c \
        "$arm_out/$arm_triple/release/libsluice.a" -Wl,--gc-sections -lm -o "$arm_out/init"
    run_arm_tool cpio --quiet --create --format=newc --directory="$arm_out" <<<init >"$arm_out/initrd"
}

# With -icount, the guest's clock is its instruction count, so the host's load changes nothing.
boot_arm_guest() {
    run_arm_tool "$(command -v timeout)" --foreground 300 qemu-system-aarch64 \
        -M virt -cpu max,pauth-impdef=on -icount shift=0,sleep=off -m 512 \
        -nographic -nic none -no-reboot -kernel "$arm_home/vmlinuz" -initrd "$arm_out/initrd" \
        -append 'console=ttyAMA0 panic=-1 quiet' </dev/null
}

check_arm_pmu() {
    local log=$arm_out/console.log
    have apt-get || skip "it needs apt-get, to download QEMU and a kernel"
    install_arm_rust
    install_arm_kernel
    install_arm_tools
    build_arm_library
    build_arm_initrd
    boot_arm_guest | tr -d '\r' | tee "$log"
    # QEMU's exit status says nothing of the guest's.
    grep -qx 'every test passed' "$log" || die "the guest did not report success; see $log"
}
