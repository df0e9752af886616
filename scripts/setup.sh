# Finds what the machine lacks, and installs it. Sourced by ./dev.
# shellcheck shell=bash

say() { printf 'dev: %s\n' "$*" >&2; }

die() {
    say "$@"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# Not `grep -q`: leaving early would break ldconfig's pipe.
have_library() { PATH=$PATH:/sbin:/usr/sbin ldconfig -p | grep -F "$1" >/dev/null; }

# Runs a command while no other that has the name $1 runs, since stages run side by side.
exclusively() (
    mkdir -p "$cache/locks"
    exec 8>"$cache/locks/$1"
    flock 8
    "${@:2}"
)

apt_install() { exclusively apt install_packages "$@"; }

install_packages() {
    local as_root=() by_hand="as root, run: apt-get install $*"
    have apt-get || die "there is no apt-get here; install this system's equivalent of: $*"
    if ((EUID != 0)); then
        have sudo || die "packages are missing and there is no sudo; $by_hand"
        as_root=(sudo)
    fi
    say "installing $*"
    # One dead repository fails the update, though the packages may come from another.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "$@" >&2 ||
        die "the packages could not be installed; $by_hand"
}

# Each argument is COMMAND:PACKAGE.
install_commands() {
    local pair missing=()
    for pair in "$@"; do
        have "${pair%%:*}" || missing+=("${pair#*:}")
    done
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

install_build_tools() {
    have cargo || die "cargo is not on PATH; install Rust with rustup"
    install_commands cc:build-essential c++:build-essential make:make curl:curl
    [[ -s /etc/ssl/certs/ca-certificates.crt ]] || ! have apt-get || apt_install ca-certificates
}

install_vulkan_loader() { have_library libvulkan.so.1 || apt_install libvulkan1; }

# Prints the drivers' manifests, from the folders that the Vulkan loader searches.
driver_manifests() {
    local folder folders
    IFS=: read -ra folders <<<"${XDG_CONFIG_HOME:-$HOME/.config}:${XDG_CONFIG_DIRS:-/etc/xdg}:/etc:\
${XDG_DATA_HOME:-$HOME/.local/share}:${XDG_DATA_DIRS:-/usr/local/share:/usr/share}"
    for folder in "${folders[@]}"; do
        compgen -G "$folder/vulkan/icd.d/*.json" || true
    done
}

install_vulkan() {
    install_vulkan_loader
    [[ -n ${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}$(driver_manifests) ]] ||
        apt_install mesa-vulkan-drivers
}

# Prints the manifest of the lavapipe under the prefix $1, or fails.
lavapipe_manifest() {
    local folder=$1/share/vulkan/icd.d
    compgen -G "$folder/lvp_icd.$(uname -m).json" || compgen -G "$folder/lvp_icd.json"
}

# Hides every driver but the lavapipe under the prefix $1. Older loaders read the second name.
use_lavapipe() {
    VK_DRIVER_FILES=$(lavapipe_manifest "$1") || die "there is no lavapipe under $1"
    export VK_DRIVER_FILES VK_ICD_FILENAMES=$VK_DRIVER_FILES
}

use_system_lavapipe() {
    install_vulkan_loader
    lavapipe_manifest /usr >/dev/null || apt_install mesa-vulkan-drivers
    use_lavapipe /usr
}

# Debian's validation layer is too old to find races between queues, so conda-forge's is used.
install_validation() {
    if [[ ! -f $1/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json ]] ||
        ! lavapipe_manifest "$1" >/dev/null; then
        have micromamba || skip "it needs micromamba, to install the Vulkan validation layer"
        micromamba create -q -y -p "$1" --override-channels -c conda-forge \
            mesa-lavapipe vulkan-validation-layers=1.4.341 libvulkan-loader
    fi
}

use_validation() {
    local prefix=${SLUICE_VALIDATION_PREFIX:-$cache/validation}
    local layers=$prefix/share/vulkan/explicit_layer.d
    exclusively validation install_validation "$prefix"
    use_lavapipe "$prefix"
    build_release
    # Without this path, the system's older layer loads instead and says nothing.
    export LD_LIBRARY_PATH=$prefix/lib:$release${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export VK_LAYER_PATH=$root/tests/serial-layer:$layers
    export VK_INSTANCE_LAYERS=VK_LAYER_SLUICE_serial:VK_LAYER_KHRONOS_validation
    export VK_VALIDATION_VALIDATE_SYNC=1 VK_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1
    export VK_VALIDATION_REPORT_FLAGS=error,warn
}

# Goes below validation, if that is in use.
use_test_layer() {
    build_release
    export LD_LIBRARY_PATH=$release${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export VK_LAYER_PATH=${VK_LAYER_PATH:+$VK_LAYER_PATH:}$root/tests/layer/manifest
    export VK_INSTANCE_LAYERS=${VK_INSTANCE_LAYERS:+$VK_INSTANCE_LAYERS:}VK_LAYER_SLUICE_test
}

# For the programs that use Vulkan themselves, or stand in for its kernel drivers.
install_c_tools() {
    install_commands glslangValidator:glslang-tools
    [[ -f /usr/include/vulkan/vulkan.h ]] || apt_install libvulkan-dev
    [[ -f /usr/include/xf86drm.h ]] || apt_install libdrm-dev
}

# The versions are fixed, so that a new lint cannot fail an unchanged tree.
install_python_tools() {
    local venv=$1 tools=(ruff==0.14.0 mypy==1.18.2 pytest==8.4.2 gguf==0.19.0 numpy==2.2.6 cffi==2.1.1 pycparser==3.12)
    if [[ $(cat "$venv/installed" 2>/dev/null) != "${tools[*]}" ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install -q --disable-pip-version-check "${tools[@]}"
        echo "${tools[*]}" >"$venv/installed"
    fi
}

use_python_tools() {
    exclusively python install_python_tools "$target/venv"
    PATH=$target/venv/bin:$PATH
    export PYTHONDONTWRITEBYTECODE=1
}

# `cargo fmt` and `cargo clippy` are absent from rustup's minimal profile.
install_cargo_tool() {
    local subcommand=$1 component=$2
    cargo "$subcommand" --version &>/dev/null || rustup component add "$component" ||
        skip "it needs Rust's $component"
}

# Other packages or targets switch on other features of the dependencies, and cargo then builds the
# library again. So all stages ask for the same, which `run_stages` sets.
build_options=()

build_release() { cargo build --manifest-path "$root/Cargo.toml" --release "${build_options[@]}"; }
