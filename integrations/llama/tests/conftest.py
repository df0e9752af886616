"""`./dev test llama` installs what these tests need, and sets their variables."""

import functools
import os
from pathlib import Path

import make_model
import pytest
from programs import Llama
from support import BUILDS, TOKENS

os.environ["GGML_VK_VISIBLE_DEVICES"] = "0"
# Lavapipe takes minutes to compile these kernels.
os.environ.update(GGML_VK_DISABLE_COOPMAT="1", GGML_VK_DISABLE_COOPMAT2="1")
# The layers are switched on for the runs that ask for them.
os.environ["TEST_LAYERS"] = os.environ.pop("VK_INSTANCE_LAYERS")
HOME = Path(os.environ["LLAMA_HOME"])


@pytest.fixture(scope="session")
def build():
    sluice, no_blas = (Path(os.environ[name]) for name in ("SLUICE_PROGRAM", "NO_BLAS"))
    return lambda number: Llama(HOME / number, sluice, no_blas)


@pytest.fixture(scope="session")
def llama(build):
    return build(BUILDS[0])


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    @functools.cache
    def arguments(name):
        path = tmp_path_factory.mktemp("models") / f"{name}.gguf"
        shape = make_model.SHAPES[f"{name.removesuffix('-f16')}-tiny"]
        make_model.write(path, shape, quantised=not name.endswith("-f16"))
        return ["-m", str(path)]

    return arguments


@pytest.fixture(scope="session")
def same_logits(llama, model):
    """Runs three passes with Sluice, checks them against stock Vulkan's, and gives the outcome."""

    @functools.cache
    def stock(program, arguments, devices):
        return program.logits(arguments, TOKENS, None, {"GGML_VK_VISIBLE_DEVICES": devices})[0]

    def check(name, options, budget="4M", variables=None, program=llama, devices="0", also=()):
        arguments = (*model(name), "-ub", "32", "-fa", "off", *options)
        variables = {"GGML_VK_VISIBLE_DEVICES": devices, **(variables or {})}
        digest, outcome = program.logits(
            [*arguments, *also], TOKENS, ["--budget", budget], variables
        )
        assert digest == stock(program, arguments, devices), outcome.lines
        for complaint in ("Validation Error", "VUID-", "SYNC-HAZARD", "test-layer: error"):
            assert complaint not in outcome.stdout + outcome.stderr
        return outcome

    return check
