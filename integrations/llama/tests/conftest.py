"""`./dev test llama` installs what these tests need, and sets their variables."""

import functools
import os
import re
import warnings
from pathlib import Path

import make_model
import pytest
from convert_model import convert
from hub import Repository
from programs import Llama
from support import MAIN_BUILDS, ON_HOST, RELEASES, TOKENS, compiled, complaints, layered, slots

os.environ["GGML_VK_VISIBLE_DEVICES"] = "0"
# Lavapipe compiles the plainest kernels several times faster than those with these features.
for feature in ("COOPMAT", "COOPMAT2", "F16", "INTEGER_DOT_PRODUCT"):
    os.environ[f"GGML_VK_DISABLE_{feature}"] = "1"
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


@pytest.fixture(
    scope="session", params=[MAIN_BUILDS[0], pytest.param(MAIN_BUILDS[1], marks=pytest.mark.slow)]
)
def each_build(request, build):
    return build(request.param)


@pytest.fixture(scope="session")
def starved(each_build, llama):
    """Gives the variables that starve a queue, with validation on the newest build alone.

    For the graphs in which an older ggml's wide bindings look like hazards across its submissions.
    """
    return lambda queue: layered(f"starve={queue}", validated=each_build == llama)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Gives the arguments that name a tiny model of make_model.py's."""

    @functools.cache
    def arguments(name):
        path = tmp_path_factory.mktemp("models") / f"{name}.gguf"
        make_model.write(path, make_model.SHAPES[f"{name}-tiny"])
        return ["-m", str(path)]

    return arguments


@pytest.fixture(scope="session")
def real_model(model):
    """Gives the path of a model from Hugging Face, or of a tiny one if that cannot be had."""

    @functools.cache
    def path_of(name, layers=None, *, otherwise):
        source = Repository(name, Path(os.environ["MODELS"]))
        path = source.folder / f"{layers or 'all'}-layers.gguf"
        try:
            if not path.exists():
                convert(source, path, layers)
        except OSError as failure:
            warnings.warn(f"a generated model stands in for {name}: {failure}", stacklevel=1)
            return Path(model(otherwise)[1])
        return path

    return path_of


@pytest.fixture(scope="session")
def same_logits(llama, model):
    """Runs drive.c with Sluice, checks its logits against stock Vulkan's, and gives the outcome.

    `name` is a tiny model's or a path. The stock run, which tests share, gets `options` and
    `steps`, but not `also`, `variables` or the steps that leave the logits alone. The default is
    three passes of 32 tokens, without the expert cache.
    """

    @functools.cache
    def stock(program, arguments, devices, *vendor):
        # ggml chooses its kernels by the GPU's vendor.
        variables = layered(*vendor, validated=False) if vendor else {}
        return program.logits(arguments, None, {"GGML_VK_VISIBLE_DEVICES": devices, **variables})[0]

    def check(
        name,
        options,
        budget="4M",
        variables=None,
        program=llama,
        devices="0",
        also=(),
        steps=(f"logits={TOKENS}",),
        cache="off",
    ):
        named = ["-m", name] if isinstance(name, Path) else model(name)
        options = (*named, "-ub", "32", "-fa", "off", *options)
        variables = {"GGML_VK_VISIBLE_DEVICES": devices, **(variables or {})}
        sluice = ["--budget", budget, "--expert-cache", cache]
        digest, outcome = program.logits([*options, *also, *steps], sluice, variables)
        own_steps = [step for step in steps if not step.startswith(("hook=", "other=", "devices"))]
        vendor = re.findall(r"vendor=\w+", variables.get("SLUICE_TEST_LAYER", ""))
        assert digest == stock(program, (*options, *own_steps), devices, *vendor), outcome.lines
        assert complaints(outcome) == []
        return outcome

    return check


@pytest.fixture(scope="session")
def same_on_each_build(same_logits, each_build):
    return functools.partial(same_logits, program=each_build)


@pytest.fixture(scope="session")
def as_resident(same_logits):
    """Like `same_logits`, but stock llama.cpp has on the GPU the experts that Sluice caches."""

    def check(name, steps, budget=None, options=(), also=ON_HOST, **others):
        budget = budget or slots(80)
        return same_logits(name, options, budget, also=also, steps=steps, cache="on", **others)

    return check


@pytest.fixture(scope="session")
def controlled(tmp_path_factory):
    """Gives the variables for a run whose `hook=` steps reach the test layer."""
    library = compiled("layer_control", tmp_path_factory.mktemp("mocks"), "-shared", "-fPIC")
    return lambda settings="": layered(settings, validated=False) | {"LD_PRELOAD": str(library)}
