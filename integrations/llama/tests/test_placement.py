"""Where llama-server puts a model under `sluice run`, by its own log.

The `llama_hosts` stage builds the newest server, and runs the tests with that in their names.
"""

import functools
import re
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import make_model
import pytest
from programs import Llama, Outcome
from server import serve
from support import MAIN_BUILDS, OLDER_BUILDS, bytes_of, layered

LAYERS = 12
COMMON = ["-v", "--no-warmup", "-t", "1", "-ub", "32", "-np", "1", "-fa", "off"]
# The test layer's GPU has the same memory free in each run, which lavapipe has not.
STEADY = layered("memory=single", validated=False)


@dataclass(frozen=True)
class Placement:
    """The MiB of weights on each GPU, each layer's device, and the size of the context."""

    weights: dict[str, float]
    layers: list[str]
    context: int
    host: set[str] = field(compare=False)
    outcome: Outcome = field(compare=False, repr=False)

    @property
    def on_gpus(self):
        return sum(self.weights.values())


def real_loads(outcome):
    """The fitting's dry runs allocate nothing."""
    for log in outcome.stderr.split("loading model tensors")[1:]:
        sizes = re.findall(r"(\w+) model buffer size = +([\d.]+)", log)
        if sizes := {name: float(size) for name, size in sizes if float(size) > 0}:
            weights = {name: size for name, size in sizes.items() if re.match(r"Vulkan\d", name)}
            layers = re.findall(r"layer +\d+ assigned to device (\w+)", log)
            context = int(re.search(r"n_ctx += (\d+)", log)[1])
            yield Placement(weights, layers, context, set(sizes) - set(weights), outcome)


@dataclass(frozen=True)
class Server:
    llama: Llama
    model: Path

    def loads(self, options, sluice, variables=None, request=None):
        """A request that computes nothing only waits for the model."""
        requests = [{"content": "a", **(request or {})}]
        variables = STEADY | (variables or {})
        _, outcome = serve(self.llama, [*COMMON, *options], sluice, requests, variables, "tokenize")
        return list(real_loads(outcome))

    def place(self, options, sluice, variables=None):
        return self.loads(["-m", self.model, *options], sluice, variables)[0]

    @functools.cached_property
    def resident(self):
        return self.place(["-c", "256"], None)

    @functools.cached_property
    def spare(self):
        """The MiB that are free with all of the model on the GPU."""
        return int(re.search(r"will leave (\d+) >=", self.resident.outcome.stderr)[1])

    def short_by(self, mebibytes):
        return ["-fitt", str(self.spare + mebibytes)]

    @functools.cached_property
    def tight(self):
        """Options with which about half of the experts fit."""
        return ["-c", "256", *self.short_by(10)]

    @functools.cached_property
    def stock(self):
        placement = self.place(self.tight, None)
        assert self.without_experts + 5 < placement.on_gpus < self.resident.on_gpus - 5
        return placement

    @functools.cached_property
    def without_experts(self):
        return self.resident.on_gpus - bytes_of(["-m", self.model], "_exps") / 2**20

    def has_moved_experts(self, placement):
        return placement.on_gpus == pytest.approx(self.without_experts, abs=0.03)

    def places_as_stock(self, options, variables=None):
        placement = self.place(options, [], variables)
        assert placement == self.place(options, None, variables)
        return placement


@pytest.fixture(scope="module")
def server_of(build, tmp_path_factory):
    @functools.cache
    def path_of(shape):
        path = tmp_path_factory.mktemp("models") / "deep.gguf"
        make_model.write(path, replace(make_model.SHAPES[f"{shape}-tiny"], layers=LAYERS))
        return path

    return functools.cache(lambda name, shape="many-experts": Server(build(name), path_of(shape)))


@pytest.fixture(params=MAIN_BUILDS, ids=lambda name: f"{name}_server")
def server(request, server_of):
    return server_of(request.param)


@pytest.fixture(params=["newest_server"])
def newest(server_of):
    return server_of("newest")


def test_all_experts_stay_on_the_host_where_some_would(server):
    placement = server.place(server.tight, [])
    assert server.has_moved_experts(placement)
    assert placement.layers == server.stock.layers
    assert placement.host == {"CPU_Mapped"}


def test_a_model_that_fits_stays_on_the_gpu(server):
    assert server.place(["-c", "256", *server.short_by(-1)], []) == server.resident


@pytest.mark.slow
def test_where_the_cpu_is_in_use_whole_layers_stay_on_the_gpu(server):
    # `auto` starts with the CPU.
    request = {"prompt": [3], "n_predict": 2, "grammar": 'root ::= "ok"'}
    arguments = [*COMMON, "-m", server.model, *server.tight]
    _, outcome = serve(server.llama, arguments, [], [request], STEADY)
    assert "of experts that Sluice keeps in host memory" in outcome.lines[0]
    assert "on the CPU, which is in use now" in outcome.lines[-1]
    assert not outcome.served("generation")
    [served] = outcome.served("whole layers beside the CPU")
    assert served.tokens > 0
    assert served.moved > 0


def test_a_users_own_overrides_are_followed(server):
    placement = server.places_as_stock([*server.tight, "--n-cpu-moe", "9"])
    assert not server.has_moved_experts(placement)


def test_with_the_cache_off_llama_cpp_places_them(server):
    assert server.place(server.tight, ["--expert-cache", "off"]) == server.stock


@pytest.mark.usefixtures("newest")
def test_an_older_fitting(server_of):
    older = server_of(OLDER_BUILDS[0])
    assert older.has_moved_experts(older.place(older.tight, []))


@pytest.mark.usefixtures("newest")
@pytest.mark.parametrize("shape", ["biased-experts", "hybrid"])
def test_other_kinds_of_experts(server_of, shape):
    other = server_of("newest", shape)
    assert other.place(other.tight, []) == other.place([*other.tight, "--cpu-moe"], None)


@pytest.mark.usefixtures("newest")
def test_a_dense_model_is_left_alone(server_of):
    dense = server_of("newest", "llama")
    placement = dense.places_as_stock(["-c", "256", *dense.short_by(3)])
    assert 0 < placement.on_gpus < dense.resident.on_gpus


def test_the_context_is_the_one_that_llama_cpp_chooses(newest):
    options = ["-fitc", "256", *newest.short_by(10)]
    placement = newest.place(options, [])
    assert newest.has_moved_experts(placement)
    assert placement.context == newest.place(options, None).context
    # This is what the flag would do in Sluice's place.
    assert placement.context < newest.place([*options, "--cpu-moe"], None).context


def test_a_model_that_fits_with_a_smaller_context_stays_on_the_gpu(newest):
    placement = newest.places_as_stock(["-fitc", "256", *newest.short_by(-10)])
    assert placement.weights == newest.resident.weights


@pytest.mark.parametrize(
    "options",
    [
        "-ngl 8",
        "-ngl all",
        "-ngl 8 -ot blk.9.*_exps=CPU",
        "-ot blk.[0-8].ffn_.*_exps=CPU",
        "--cpu-moe",
        "--moe-cache-mib 2",
        "--no-op-offload",
        "--fit off",
        "-dev none",
    ],
)
def test_each_placement_of_the_users_is_followed(newest, options):
    placement = newest.places_as_stock([*newest.tight, *options.split()])
    assert newest.has_moved_experts(placement) == (options == "--cpu-moe")


def test_so_is_one_from_a_variable_or_a_file(newest, tmp_path):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp/config.ini").write_text("[*]\nmoe-cache-mib = 2\n")
    for variables in ({"LLAMA_ARG_N_CPU_MOE": "9"}, {"XDG_CONFIG_HOME": str(tmp_path)}):
        placement = newest.places_as_stock(newest.tight, variables)
        assert placement != newest.stock
        assert not newest.has_moved_experts(placement)


@pytest.mark.parametrize("option", ["--budget=1G", "--budget=off"])
def test_a_budget_of_the_users_moves_nothing(newest, option):
    assert newest.place(newest.tight, [option]) == newest.stock


def test_switches_that_place_nothing_make_no_difference(newest):
    options = [*newest.tight, "--check-tensors", "--load-mode", "none", "-ngl", "auto"]
    assert newest.has_moved_experts(newest.place(options, ["--expert-cache", "on"]))


def test_experts_that_would_be_repacked_are_left_alone(newest, tmp_path):
    shape = replace(make_model.SHAPES["llama-tiny"], architecture="qwen3moe", layers=LAYERS)
    make_model.write(tmp_path / "model.gguf", replace(shape, experts=8, experts_per_token=2))
    other = Server(newest.llama, tmp_path / "model.gguf")
    assert "CPU_REPACK" in other.places_as_stock([*other.tight, "--no-host"]).host
    placement = other.place(other.tight, [])
    assert other.has_moved_experts(placement)
    assert placement.host == {"CPU_Mapped"}


def test_a_model_in_several_files(newest, reference, tmp_path):
    reference.run("llama-gguf-split", ["--split-max-size", "12M", newest.model, tmp_path / "part"])
    first, _second = sorted(tmp_path.iterdir())
    assert newest.has_moved_experts(newest.loads(["-m", first, *newest.tight], [])[0])


def test_nothing_moves_where_sluice_cannot_serve(newest):
    for variables, reason in [
        ({"SLUICE_TEST_LAYER": "memory=single,fail_queue=1,fail_submit=1"}, "a transfer failed"),
        ({"SLUICE_WORKERS": "many"}, "SLUICE_WORKERS"),
        ({"VK_LOADER_LAYERS_DISABLE": "VK_LAYER_SLUICE_llama"}, "layer was not loaded"),
    ]:
        placement = newest.place(newest.tight, [], variables)
        assert placement == newest.stock
        assert reason in placement.outcome.lines[0]


def test_each_gpu_keeps_its_layers(newest):
    two = {"GGML_VK_VISIBLE_DEVICES": "0,0"}
    total = newest.spare + round(newest.resident.on_gpus)
    options = ["-c", "256", "-dev", "Vulkan0,Vulkan1", "-fitt"]
    stock, placement = (newest.place([*options, str(total - 7)], way, two) for way in (None, []))
    assert stock.on_gpus < newest.resident.on_gpus - 1
    assert newest.has_moved_experts(placement)
    assert placement.layers == stock.layers
    assert set(placement.weights) == {"Vulkan0", "Vulkan1"}
    # Here the fitting only moves layers from one GPU to the other.
    shifted = newest.places_as_stock([*options, f"{total - 7},0"], two)
    assert shifted.on_gpus == pytest.approx(newest.resident.on_gpus, abs=0.03)


def test_a_draft_model_is_placed_as_before(newest, model):
    options = ["-m", newest.model, *newest.tight, "-md", model("many-experts")[1]]
    options += ["--spec-type", "draft-simple", "--n-cpu-moe-draft", "1"]
    (main, draft), (_, stock_draft) = (newest.loads(options, way) for way in ([], None))
    assert newest.has_moved_experts(main)
    assert draft == stock_draft


def test_a_model_that_a_router_loads(newest, tmp_path):
    presets = tmp_path / "presets.ini"
    section = f"model = {newest.model}\n"
    presets.write_text(f"[plain]\n{section}[placed]\n{section}n-cpu-moe = 9\n")
    options, variables = ["--models-preset", presets, *newest.tight], {"LLAMA_CACHE": str(tmp_path)}
    for name in ("plain", "placed"):
        [placement] = newest.loads(options, [], variables, {"model": name})
        assert newest.has_moved_experts(placement) == (name == "plain")


def test_a_server_that_wakes_from_sleep(newest):
    def requests():
        yield {"content": "a"}
        time.sleep(3)
        yield {"content": "a"}

    arguments = [*COMMON, "-m", newest.model, *newest.tight, "--sleep-idle-seconds", "1"]
    _, outcome = serve(newest.llama, arguments, [], requests(), STEADY, "tokenize")
    assert [newest.has_moved_experts(load) for load in real_loads(outcome)] == [True, True]


def test_the_answers_are_those_of_the_same_placement_by_flag(newest):
    request = {"prompt": [3, 4], "n_predict": 2, "temperature": 0, "n_probs": 8}
    request |= {"grammar": 'root ::= "ok"'}
    arguments = [*COMMON, "-m", newest.model, *newest.tight]
    sluice = ["--expert-cache", "on"]
    [moved], outcome = serve(newest.llama, arguments, sluice, [request], STEADY)
    [by_flag], _ = serve(newest.llama, [*arguments, "--cpu-moe"], sluice, [request], STEADY)
    assert newest.has_moved_experts(next(real_loads(outcome)))
    assert moved["completion_probabilities"] == by_flag["completion_probabilities"]


def test_unfamiliar_parameters_are_passed_on_as_they_are(llama, tmp_path):
    source = Path(__file__).parent / "mocks/other_loader.c"
    loader, binding = tmp_path / "loader.so", tmp_path / "binding.so"
    for options in (["-o", loader], ["-o", binding, "-DBINDING", loader]):
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, *options], check=True)
    script = """if True:
        import ctypes, sys
        class Parameters(ctypes.Structure):
            _fields_ = [("words", ctypes.c_size_t * 40)]
        print(ctypes.CDLL(sys.argv[1]).load(b"a", Parameters(tuple(range(40)))))
    """
    outcome = llama.run(sys.executable, ["-c", script, binding], [])
    assert int(outcome.stdout) == ord("a") + sum(word * (word + 1) for word in range(40))
