# The stage that opens AMD's and Intel's GPUs in Mesa's drivers, with no hardware. Sourced by ./dev.
# shellcheck shell=bash

# A name from tests/drivers/gpus.rs, the driver, and what makes it see that GPU. The slowest come first.
driver_gpus=(
    "bmg intel SLUICE_TEST_PCI_ID=e20b SLUICE_TEST_DISCRETE=1"
    "tgl intel SLUICE_TEST_PCI_ID=9a49"
    "dg2 intel SLUICE_TEST_PCI_ID=56a0 SLUICE_TEST_DISCRETE=1"
    "mtl intel SLUICE_TEST_PCI_ID=7d55"
    "navi31 radeon AMDGPU_GPU_ID=navi31"
    "gfx1150 radeon AMDGPU_GPU_ID=gfx1150"
    "gfx12 radeon AMDGPU_GPU_ID=navi31 AMD_FORCE_FAMILY=gfx12"
    "navi21 radeon AMDGPU_GPU_ID=navi21"
    "polaris10 radeon AMDGPU_GPU_ID=polaris10"
)
mesa_prefix=$cache/mesa

# Debian 12's own Mesa is too old, and the other stages need it, so the backport is unpacked apart.
unpack_mesa() (
    have apt-get || skip "it needs apt-get, for Mesa's drivers"
    mkdir -p "$cache"
    work=$(mktemp -d "$mesa_prefix.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work" || exit
    mkdir -p lists/partial
    options=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
    if grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
        # shellcheck disable=SC2016 # The field is apt's.
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm')
        echo "deb ${mirror%%$'\n'*} bookworm-backports main" >sources.list
        options+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-)
        suite=/bookworm-backports
    fi
    say "unpacking Mesa's drivers into $mesa_prefix"
    apt-get "${options[@]}" update
    for package in mesa-vulkan-drivers mesa-drm-shim libdrm2 libdrm-amdgpu1; do
        apt-get "${options[@]}" download "$package${suite:-}"
        dpkg-deb -x "$package"_*.deb unpacked
    done
    mv -T unpacked "$mesa_prefix"
)

# Runs the program $1 on the GPU that the other arguments describe, and keeps its output.
test_on_gpu() {
    local program=$1 gpu=$2 driver=$3 libraries kernel manifest
    libraries=$mesa_prefix/usr/lib/$(cc -print-multiarch)
    kernel=$target/drivers/amdgpu.so:$libraries/libamdgpu_noop_drm_shim.so
    [[ $driver == radeon ]] || kernel=$target/drivers/i915.so
    manifest=$(compgen -G "$mesa_prefix/usr/share/vulkan/icd.d/${driver}_icd*.json")
    # A shader that comes from the cache has no statistics. ANV reads its variable only once.
    timeout 900 env "${@:4}" SLUICE_TEST_GPU="$gpu" MESA_SHADER_CACHE_DISABLE=true NODEVICE_SELECT=1 \
        INTEL_DEBUG=cs VK_DRIVER_FILES="$manifest" VK_ICD_FILENAMES="$manifest" \
        LD_LIBRARY_PATH="$libraries" LD_PRELOAD="$kernel" \
        "$program" --test-threads=1 --nocapture &>"$target/drivers/$gpu.log"
}

check_drivers() {
    local kernel program entry words log failed=()
    # The system's Mesa brings the libraries that the unpacked one needs.
    use_system_lavapipe
    [[ -d $mesa_prefix ]] || unpack_mesa
    install_c_tools
    rm -rf "$target/drivers"
    mkdir -p "$target/drivers"
    for kernel in amdgpu i915; do
        cc -std=c99 -D_GNU_SOURCE -Wall -Wextra -Werror -shared -fPIC -isystem /usr/include/libdrm \
            "tests/drivers/$kernel.c" -o "$target/drivers/$kernel.so"
    done
    build_release
    program=$(cargo test --release --workspace --test drivers --no-run --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*drivers-[^"]*\)".*/\1/p')
    for entry in "${driver_gpus[@]}"; do
        read -ra words <<<"$entry"
        while (($(jobs -rp | wc -l) >= $(nproc))); do wait -n || true; done
        test_on_gpu "$program" "${words[@]}" && touch "$target/drivers/${words[0]}.passed" &
    done
    wait
    for entry in "${driver_gpus[@]%% *}"; do
        log=$target/drivers/$entry.log
        if [[ -f $target/drivers/$entry.passed ]]; then
            grep -o "$entry: .*" "$log"
        else
            cat "$log"
            failed+=("$entry")
        fi
    done
    ((${#failed[@]} == 0)) || die "failed on: ${failed[*]}"
}
