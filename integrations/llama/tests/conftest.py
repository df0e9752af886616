"""`./dev test llama` installs what these tests need, and sets their variables."""

import functools
import os
from pathlib import Path

import make_model
import pytest
from programs import Llama
from support import MAIN_BUILDS, RELEASES, TOKENS, complaints

os.environ["GGML_VK_VISIBLE_DEVICES"] = "0"
# Lavapipe takes minutes to compile these kernels.
os.environ.update(GGML_VK_DISABLE_COOPMAT="1", GGML_VK_DISABLE_COOPMAT2="1")
# The layers are switched on for the runs that ask for them.
os.environ["TEST_LAYERS"] = os.environ.pop("VK_INSTANCE_LAYERS")
HOME = Path(os.environ["LLAMA_HOME"])


@pytest.fixture(scope="session")
def build():
    """Gives a build by its name."""
    sluice, no_blas = (Path(os.environ[name]) for name in ("SLUICE_PROGRAM", "NO_BLAS"))

    def named(name):
        prefix = HOME / (RELEASES[-1] if name == "newest" else name)
        has_blas = (prefix / "lib/libggml-blas.so").exists()
        return Llama(prefix, sluice, no_blas if has_blas else None)

    return named


@pytest.fixture(scope="session")
def llama(build):
    """The newest build. Its only program is drive.c."""
    return build("newest")


@pytest.fixture(scope="session")
def reference(build):
    """The newest build that comes with llama.cpp's own programs, and with BLAS."""
    return build(MAIN_BUILDS[1])


@pytest.fixture(scope="session", params=MAIN_BUILDS)
def each_build(request, build):
    return build(request.param)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Gives the arguments that name a tiny model of make_model.py's."""

    @functools.cache
    def arguments(name):
        path = tmp_path_factory.mktemp("models") / f"{name}.gguf"
        shape = make_model.SHAPES[f"{name.removesuffix('-f16')}-tiny"]
        make_model.write(path, shape, quantised=not name.endswith("-f16"))
        return ["-m", str(path)]

    return arguments


@pytest.fixture(scope="session")
def same_logits(llama, model):
    """Runs drive.c with Sluice, checks its logits against stock Vulkan's, and gives the outcome.

    `name` is a tiny model's or a path. The stock run, which tests share, gets `options` and
    `steps`, but not `also` or `variables`. The default is three passes of 32 tokens.
    """

    @functools.cache
    def stock(program, arguments, devices):
        return program.logits(arguments, None, {"GGML_VK_VISIBLE_DEVICES": devices})[0]

    def check(
        name,
        options,
        budget="4M",
        variables=None,
        program=llama,
        devices="0",
        also=(),
        steps=(f"logits={TOKENS}",),
    ):
        named = ["-m", name] if isinstance(name, Path) else model(name)
        options = (*named, "-ub", "32", "-fa", "off", *options)
        variables = {"GGML_VK_VISIBLE_DEVICES": devices, **(variables or {})}
        digest, outcome = program.logits([*options, *also, *steps], ["--budget", budget], variables)
        assert digest == stock(program, (*options, *steps), devices), outcome.lines
        assert complaints(outcome) == []
        return outcome

    return check
