"""Every logit is stock Vulkan's, and the weights really go through Sluice."""

import re
from functools import partial
from itertools import product

import pytest
from programs import ALL_LAYERS_ON_HOST
from support import EXPERT_BUDGET, OLDER_BUILDS, PASSES, WRAPPING, bytes_of, layered

SOURCES = ["--mmap", "--no-mmap"]
MODELS = [("llama", WRAPPING), ("many-experts", EXPERT_BUDGET)]


@pytest.mark.parametrize(("name", "source"), [("llama", "--no-mmap"), ("llama-f16", "--mmap")])
def test_a_dense_model_sends_each_weight_once_a_pass(same_on_each_build, model, name, source):
    outcome = same_on_each_build(name, ALL_LAYERS_ON_HOST, also=[source])
    assert outcome.moved == PASSES * bytes_of(model(name), "blk.")
    assert outcome.pinned == (
        outcome.found_in("RAM cache") if source == "--mmap" else outcome.moved
    )


@pytest.mark.parametrize(
    "options",
    [["-ngl", "0"], ["-ngl", "2"], ["-ngl", "99", "-ot", "ffn_(up|down)=CPU"]],
    ids=" ".join,
)
def test_any_placement(same_logits, options):
    assert same_logits("llama", options, WRAPPING).moved > 0


def test_flash_attention(same_logits):
    assert same_logits("llama", [*ALL_LAYERS_ON_HOST, "-fa", "on"], WRAPPING).moved > 0


@pytest.mark.parametrize(
    ("queues", "source"),
    [*product(["starve=transfer", "starve=compute"], SOURCES), ("queues=one", "--mmap")],
)
@pytest.mark.parametrize(("name", "budget"), MODELS)
def test_a_wrapping_ring_on_starved_queues(same_on_each_build, name, budget, queues, source):
    outcome = same_on_each_build(name, ALL_LAYERS_ON_HOST, budget, layered(queues), also=[source])
    assert outcome.moved > 0
    assert ("dedicated queue" in outcome.reports[0]) == (queues != "queues=one")


@pytest.mark.parametrize(
    ("queues", "source"), [("starve=transfer", "--no-mmap"), ("starve=compute", "--mmap")]
)
@pytest.mark.parametrize(("name", "budget"), MODELS)
def test_beside_ggmls_own_transfer_queue(same_on_each_build, name, budget, queues, source):
    variables = layered(queues) | {"GGML_VK_ASYNC_USE_TRANSFER_QUEUE": "1"}
    assert same_on_each_build(name, ALL_LAYERS_ON_HOST, budget, variables, also=[source]).moved > 0


@pytest.mark.parametrize(("budget", "warns"), [("0", False), ("40K", True), ("108K", False)])
def test_weights_that_the_ring_cannot_take(same_logits, model, budget, warns):
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, budget, layered("starve=compute"))
    assert outcome.moved == PASSES * bytes_of(model("llama"), "blk.")
    assert sum("raise --budget" in line for line in outcome.lines) == warns


def test_resident_weights_are_left_alone(same_on_each_build):
    outcome = same_on_each_build("llama", ["-ngl", "99"])
    assert [line.split(":")[0] for line in outcome.lines] == ["nothing to stream", "moved 0 bytes"]


def test_small_batches_stay_on_the_cpu(each_build, model):
    # Stock llama.cpp's own logits vary from run to run here, so they are not compared.
    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-fa", "off", "logits=31"]
    [report] = each_build.logits(arguments, [])[1].reports
    assert report.startswith("moved 0 bytes: ")


@pytest.mark.parametrize(("name", "budget"), MODELS)
def test_two_devices(same_on_each_build, starved, name, budget):
    variables = starved("transfer")
    options = [*ALL_LAYERS_ON_HOST, "-ts", "1,1"]
    assert same_on_each_build(name, options, budget, variables, devices="0,0").moved > 0


def test_devices_keep_their_names(same_on_each_build):
    same = partial(same_on_each_build, "llama", devices="0,0")
    outcome = same([*ALL_LAYERS_ON_HOST, "-dev", "Vulkan1"], also=["--no-mmap"])
    assert outcome.reports[0].startswith("Vulkan1: moved")
    outcome = same(["-ot", "attn_q=Vulkan0", *ALL_LAYERS_ON_HOST, "-dev", "Vulkan0"])
    assert outcome.reports[0].startswith("Vulkan0: moved")


def test_a_callback_reads_the_weights_that_stock_shows(each_build, model):
    def weights(outcome):
        # Stock shows the scheduler's copy, whose name has the weight's between two signs.
        return re.findall(r"^weight (?:\w+#)?([\w.]+)\S* (\w+)", outcome.stdout, re.MULTILINE)

    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-ub", "32", "-fa", "off"]
    arguments += ["--read-weights", "logits=64"]
    expected, stock = each_build.logits(arguments)
    variables = layered("starve=transfer")
    digest, outcome = each_build.logits(arguments, ["--budget", WRAPPING], variables)
    assert weights(outcome) == weights(stock)
    assert sum("blk.2.ffn_down" in name for name, _ in weights(stock)) == 2
    assert digest == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", OLDER_BUILDS)
def test_an_older_build(same_logits, build, name):
    # With all layers in host memory, this model has dense weights to send as well as experts.
    variables = layered("starve=transfer")
    assert (
        same_logits("many-experts", ALL_LAYERS_ON_HOST, EXPERT_BUDGET, variables, build(name)).moved
        > 0
    )
