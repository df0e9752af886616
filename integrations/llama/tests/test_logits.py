"""Every logit is stock Vulkan's, and the weights really go through Sluice."""

import pytest
from programs import ALL_LAYERS_ON_HOST
from support import BUILDS, PASSES, bytes_of, layered

EXPERTS_ON_HOST = ["-ngl", "99", "--cpu-moe"]
# A dense pass sends about twice this, and its largest weight takes a sixth of it.
WRAPPING = "640K"


@pytest.mark.parametrize("name", ["llama", "llama-f16"])
@pytest.mark.parametrize("source", ["--mmap", "--no-mmap"])
def test_a_dense_model_sends_each_weight_once_a_pass(same_logits, model, name, source):
    outcome = same_logits(name, ALL_LAYERS_ON_HOST, also=[source])
    each_pass = bytes_of(model(name), "blk.")
    if source == "--mmap":
        assert (outcome.moved, outcome.pinned) == (PASSES * each_pass, 0)
    else:
        # The next pass is on its way.
        assert PASSES * each_pass < outcome.pinned == outcome.moved <= (PASSES + 1) * each_pass


@pytest.mark.parametrize(
    "options",
    [
        ["-ngl", "0"],
        ["-ngl", "2"],
        ["-ngl", "99", "-ot", "ffn_(up|down)=CPU"],
        [*ALL_LAYERS_ON_HOST, "-fa", "on"],
    ],
    ids=" ".join,
)
def test_any_placement(same_logits, options):
    assert same_logits("llama", options, WRAPPING).moved > 0


@pytest.mark.parametrize("source", ["--mmap", "--no-mmap"])
@pytest.mark.parametrize("queues", ["starve=transfer", "starve=compute", "queues=one"])
@pytest.mark.parametrize(("name", "budget"), [("llama", WRAPPING), ("many-experts", "12M")])
def test_a_wrapping_ring_on_starved_queues(same_logits, name, budget, queues, source):
    outcome = same_logits(name, ALL_LAYERS_ON_HOST, budget, layered(queues), also=[source])
    assert outcome.moved > 0
    assert ("dedicated queue" in outcome.lines[-1]) == (queues != "queues=one")


@pytest.mark.parametrize(("budget", "warns"), [("0", False), ("40K", True), ("108K", False)])
def test_weights_that_the_ring_cannot_take(same_logits, model, budget, warns):
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, budget, layered("starve=compute"))
    assert outcome.moved == PASSES * bytes_of(model("llama"), "blk.")
    assert sum("raise --budget" in line for line in outcome.lines) == warns


@pytest.mark.parametrize("budget", ["0", "12M"])
def test_only_the_experts_in_use_are_sent(same_logits, model, budget):
    outcome = same_logits("many-experts", EXPERTS_ON_HOST, budget)
    assert 0 < outcome.moved < 0.6 * PASSES * bytes_of(model("many-experts"), "_exps")


def test_experts_are_sent_ahead_of_a_router_that_uses_nearly_all(same_logits, model):
    # With pinned weights, only a prefetch sends anything after the last pass.
    outcome = same_logits("few-experts", EXPERTS_ON_HOST, also=["--no-mmap"])
    assert outcome.moved > PASSES * bytes_of(model("few-experts"), "_exps")


@pytest.mark.parametrize("source", ["--mmap", "--no-mmap"])
def test_a_guess_at_recurring_experts_changes_no_logit(same_logits, source):
    # Without a ring, exactly the experts in use are sent.
    in_use = same_logits("half-experts", EXPERTS_ON_HOST, "0").moved
    # Validation finds hazards between ggml's own kernels for this model, without Sluice too.
    variables = layered("starve=transfer", validated=False)
    outcome = same_logits("half-experts", EXPERTS_ON_HOST, "12M", variables, also=[source])
    assert in_use < outcome.moved < 1.1 * in_use


def test_some_layers_experts(same_logits, model):
    outcome = same_logits("few-experts", ["-ngl", "99", "--n-cpu-moe", "1"])
    assert 0 < outcome.moved <= PASSES * bytes_of(model("few-experts"), "blk.0.ffn")


def test_resident_weights_are_left_alone(same_logits):
    assert same_logits("llama", ["-ngl", "99"]).lines[0].startswith("moved 0 bytes")


def test_small_batches_stay_on_the_cpu(llama, model):
    # Stock llama.cpp's own logits vary from run to run here, so they are not compared.
    _, outcome = llama.logits([*model("llama"), *ALL_LAYERS_ON_HOST], 31, [])
    assert outcome.lines[0].startswith("moved 0 bytes")


def test_two_devices(same_logits):
    # ggml binds a matmul's output up to the end of its buffer, which validation takes for a hazard.
    variables = layered("starve=transfer", validated=False)
    options = [*ALL_LAYERS_ON_HOST, "-ts", "1,1"]
    assert same_logits("llama", options, WRAPPING, variables, devices="0,0").moved > 0


@pytest.mark.parametrize("name", ["Sluice1", "Vulkan1"])
def test_a_device_is_chosen_by_either_name(same_logits, name):
    outcome = same_logits(
        "llama", ALL_LAYERS_ON_HOST, devices="0,0", also=["-dev", name, "--no-mmap"]
    )
    assert outcome.lines[0].startswith(f"{name}: moved")


def test_blas_does_not_take_the_offloaded_ops(same_logits, model):
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, variables={"LD_PRELOAD": ""})
    assert outcome.moved == PASSES * bytes_of(model("llama"), "blk.")


@pytest.mark.parametrize("number", BUILDS[1:])
@pytest.mark.parametrize(("name", "budget"), [("llama", WRAPPING), ("many-experts", "12M")])
def test_an_older_build(same_logits, build, number, name, budget):
    variables = layered("starve=transfer")
    assert same_logits(name, ALL_LAYERS_ON_HOST, budget, variables, build(number)).moved > 0
