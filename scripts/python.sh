# The Python package, installed as a user would install it. Sourced by ./dev.
# shellcheck shell=bash

python_versions=(
    maturin==1.16.0 cffi==2.1.1 pycparser==3.12 numpy==2.2.6 pytest==8.4.2 gguf==0.19.0 safetensors==0.7.0
)
torch_version=2.13.0
python_tests=integrations/python/tests

# Installs the other arguments in the environment $1, which is made if it is new.
pip_into() {
    [[ -d $1 ]] || python3 -m venv "$1"
    "$1/bin/pip" install -q --disable-pip-version-check "${@:2}"
}

# Puts the package on PYTHONPATH, over the library that the stages share. A wheel would take a build.
use_python_package() {
    local package=$target/python/$stage/sluice
    build_release
    rm -rf "$package"
    mkdir -p "$package"
    cp integrations/python/sluice/*.py include/sluice.h "$package"
    cp "$python_tests/native_from_header.py" "$package/_native.py"
    ln -s "$release/libsluice.so" "$package"
    export PYTHONPATH=${package%/*} PYTHONDONTWRITEBYTECODE=1
}

# It takes over a gigabyte. PyPI's build would bring CUDA too.
install_torch() {
    have micromamba || skip "it needs micromamba, to install PyTorch"
    micromamba create -q -y -p "$1" --override-channels -c conda-forge \
        "pytorch=$torch_version=cpu_generic*" python=3.11 numpy cffi pytest
}

check_torch() {
    local prefix=$cache/torch-$torch_version
    fill_once "$prefix" install_torch "$prefix"
    use_python_package
    use_system_lavapipe
    "$prefix/bin/python" -m pytest -q "$python_tests/test_torch.py"
}

check_python_package() {
    install_commands python3:python3
    use_system_lavapipe
    use_python_tools
    leave_checkout
    stop_optimising
    cp "$sluice_source/integrations/python/examples/stream_matmul.py" .
    printf '%s\n' "${python_versions[@]}" >versions.txt
    # Newer pips read the second for their build environments.
    export PIP_CONSTRAINT=$PWD/versions.txt PIP_BUILD_CONSTRAINT=$PWD/versions.txt

    # The stage `dist` installs a release's wheel.
    pip_into from-git "git+file://$sluice_source"
    # NumPy is not there yet.
    from-git/bin/python -c 'import sluice; sluice.Buffer(sluice.Device(), 1).upload(b"a").wait()'
    pip_into from-git numpy pytest gguf safetensors
    from-git/bin/python stream_matmul.py
    mypy --strict --cache-dir /dev/null --python-executable from-git/bin/python stream_matmul.py
    from-git/bin/pytest -q "$sluice_source/$python_tests" --ignore-glob '*/test_torch.py'
}
