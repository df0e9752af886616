# The Python package, installed as a user would install it. Sourced by ./dev.
# shellcheck shell=bash

python_versions=(
    maturin==1.16.0 cffi==2.1.1 pycparser==3.12 numpy==2.2.6 pytest==8.4.2 gguf==0.19.0 safetensors==0.7.0
)

# Installs the other arguments in the environment $1, which is made if it is new.
pip_into() {
    [[ -d $1 ]] || python3 -m venv "$1"
    "$1/bin/pip" install -q --disable-pip-version-check "${@:2}"
}

check_python_package() {
    install_commands python3:python3
    use_system_lavapipe
    use_python_tools
    leave_checkout
    cp "$sluice_source/integrations/python/examples/stream_matmul.py" .
    printf '%s\n' "${python_versions[@]}" >versions.txt
    # Newer pips read the second for their build environments.
    export PIP_CONSTRAINT=$PWD/versions.txt PIP_BUILD_CONSTRAINT=$PWD/versions.txt

    echo "--- from a wheel"
    pip_into builder maturin cffi
    (cd "$sluice_source" && PATH=$outside/builder/bin:$PATH maturin build --release --out ../wheels)
    expect_untouched "$sluice_source"
    pip_into from-wheel wheels/*.whl
    # NumPy is not there yet.
    from-wheel/bin/python -c 'import sluice; sluice.Buffer(sluice.Device(), 1).upload(b"a").wait()'
    pip_into from-wheel numpy pytest gguf safetensors
    from-wheel/bin/python stream_matmul.py
    mypy --strict --cache-dir /dev/null --python-executable from-wheel/bin/python stream_matmul.py
    from-wheel/bin/pytest -q "$sluice_source/integrations/python/tests"

    echo "--- from a git URL"
    pip_into from-git "git+file://$sluice_source" numpy
    from-git/bin/python stream_matmul.py
}
