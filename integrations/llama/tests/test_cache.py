"""With the expert cache on, every logit is the resident model's, and the cache really serves."""

import re

import make_model
import pytest
import routing
from programs import ALL_LAYERS_ON_HOST, EXPERTS_ON_HOST
from support import (
    EXPERT,
    MAIN_BUILDS,
    OLDER_BUILDS,
    ON_HOST,
    bytes_of,
    counts,
    layered,
    layered_for_cache,
    slots,
    tokens_served,
)

slow = pytest.mark.slow
NEWEST, REFERENCE = MAIN_BUILDS
# Beyond 8 tokens, a layer's last tensor is waited for apart from the others.
MIXED = ["generate=2", "logits=32", "logits=12", "logits=4", "prompt=32", "generate=2"]
MIXED_TOKENS = (64, 20)
SHORT = ["generate=3", "logits=12", "generate=2"]
SHORT_TOKENS = (0, 17)
# The 12 tokens may need every slot, so each layer replaces the experts of the one before.
TIGHT = slots(24)


def slow_case(*values):
    return pytest.param(*values, marks=slow)


@pytest.mark.parametrize(
    ("name", "release", "source"),
    [
        ("many-experts", NEWEST, "--mmap"),
        ("many-experts", REFERENCE, "--no-mmap"),
        ("biased-experts", NEWEST, "--no-mmap"),
        ("hybrid", NEWEST, "--mmap"),
        slow_case("many-experts", NEWEST, "--no-mmap"),
        slow_case("biased-experts", REFERENCE, "--mmap"),
        slow_case("hybrid", REFERENCE, "--no-mmap"),
        *(slow_case("many-experts", older, "--mmap") for older in OLDER_BUILDS),
    ],
)
def test_batches_of_all_kinds_in_turn(as_resident, build, name, release, source):
    outcome = as_resident(name, MIXED, also=[*ON_HOST, source], program=build(release))
    assert tokens_served(outcome) == MIXED_TOKENS
    assert outcome.pinned == (
        outcome.found_in("RAM cache") if source == "--mmap" else outcome.moved
    )
    assert 0 < outcome.served("prompts")[0].cached_percent < 100


@slow
def test_speculative_batches(as_resident, each_build):
    sizes = [2, 3, 8, 9, 31, 1, 16, 2]
    outcome = as_resident("many-experts", [f"logits={size}" for size in sizes], program=each_build)
    assert tokens_served(outcome) == (0, sum(sizes))


@slow
def test_a_prompt_of_several_batches_with_one_output(as_resident, each_build):
    # In the first two batches, the last layer has no token at all.
    steps = ["prompt=96", "generate=2"]
    outcome = as_resident("many-experts", steps, options=["-fa", "on"], program=each_build)
    assert tokens_served(outcome) == (96, 2)


@slow
def test_a_real_model(as_resident, each_build, real_model):
    path = real_model("ibm-granite/granite-3.1-1b-a400m-instruct", 2, otherwise="half-experts")
    budget = str(bytes_of(["-m", path], "_exps") * 3 // 5)
    outcome = as_resident(path, ["logits=32", "generate=4"], budget, program=each_build)
    assert tokens_served(outcome) == (32, 4)


def test_a_cache_that_just_holds_one_layer(as_resident):
    assert tokens_served(as_resident("many-experts", MIXED, slots(64))) == MIXED_TOKENS


def test_a_guess_takes_no_slot_that_is_still_to_be_read(as_resident, tmp_path):
    # Its routers foretell two experts, and only one fits beside those whose kernels are held back.
    path, choices = tmp_path / "model.gguf", routing.generate(24, layers=3, experts=64, used=2)
    make_model.write(path, make_model.SHAPES["many-experts-tiny"], choices)
    variables = layered("starve=compute", validated=False)
    outcome = as_resident(path, ["generate=24"], slots(3), variables=variables)
    assert re.search(r" of [1-9]\d* guesses", outcome.stderr)


def test_a_cache_that_just_holds_one_token(as_resident):
    outcome = as_resident("many-experts", ["generate=5"], slots(2))
    assert tokens_served(outcome) == (0, 5)
    assert outcome.moved == 5 * 3 * 2 * EXPERT


@slow
def test_prompts_go_past_a_cache_that_is_too_small_for_them(as_resident):
    outcome = as_resident("many-experts", ["generate=2", "logits=32", "generate=2"], slots(63))
    assert tokens_served(outcome) == (0, 4)
    assert outcome.moved > outcome.served("generation")[0].moved + 3 * 2 * EXPERT


@pytest.mark.parametrize(("mode", "budget"), [("on", str(2 * EXPERT - 1)), slow_case("off", "4M")])
def test_without_a_cache_generation_is_stock_llama_cpps(same_logits, mode, budget):
    outcome = same_logits("many-experts", EXPERTS_ON_HOST, budget, steps=["generate=5"], cache=mode)
    assert [line[:13] for line in outcome.reports] == ["moved 0 bytes"]


@pytest.mark.parametrize(
    ("queues", "source", "release"),
    [
        ("starve=transfer", "--mmap", NEWEST),
        ("starve=transfer", "--no-mmap", NEWEST),
        ("starve=compute", "--no-mmap", NEWEST),
        ("queues=one", "--mmap", NEWEST),
        slow_case("starve=compute", "--mmap", NEWEST),
        slow_case("queues=one", "--no-mmap", NEWEST),
        slow_case("queues=two", "--mmap", NEWEST),
        slow_case("vendor=nvidia,starve=transfer", "--no-mmap", NEWEST),
        slow_case("starve=transfer", "--mmap", REFERENCE),
        slow_case("starve=compute", "--no-mmap", REFERENCE),
        slow_case("queues=one", "--mmap", REFERENCE),
    ],
)
def test_on_starved_queues(as_resident, build, queues, source, release):
    others = {"variables": layered_for_cache(queues), "program": build(release)}
    outcome = as_resident("many-experts", SHORT, TIGHT, also=[*ON_HOST, source], **others)
    assert tokens_served(outcome) == SHORT_TOKENS


@pytest.mark.parametrize(
    ("variable", "queues"),
    [
        ("GGML_VK_ASYNC_USE_TRANSFER_QUEUE", "starve=transfer"),
        # The slot numbers then go to a buffer that the CPU cannot write.
        ("GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM", "memory=no_bar,starve=transfer"),
        slow_case("GGML_VK_ASYNC_USE_TRANSFER_QUEUE", "starve=compute"),
        slow_case("GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM", "memory=no_bar,starve=compute"),
        slow_case("GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM", "memory=no_bar,queues=one"),
    ],
)
def test_with_a_switch_of_ggmls(as_resident, variable, queues):
    variables = layered_for_cache(queues) | {variable: "1"}
    outcome = as_resident("many-experts", SHORT, TIGHT, variables=variables)
    assert tokens_served(outcome) == SHORT_TOKENS


@slow
@pytest.mark.parametrize("name", ["biased-experts", "hybrid"])
@pytest.mark.parametrize("queue", ["transfer", "compute"])
def test_an_architecture_on_starved_queues(as_resident, name, queue):
    outcome = as_resident(name, MIXED, variables=layered_for_cache(f"starve={queue}"))
    assert tokens_served(outcome) == MIXED_TOKENS


@slow
@pytest.mark.parametrize(
    ("steps", "budget", "tokens"),
    [(MIXED, slots(160), MIXED_TOKENS), (["generate=5"], str(2 * (3 * EXPERT + 7680)), (0, 5))],
    ids=["a layer of each", "a token of each"],
)
def test_layers_of_two_shapes(as_resident, steps, budget, tokens):
    variables = layered_for_cache("starve=transfer")
    assert tokens_served(as_resident("mixed-experts", steps, budget, variables=variables)) == tokens


@pytest.mark.parametrize(
    "pattern", [r"blk\.[02]\..*_exps", slow_case("down_exps"), slow_case("up_exps")]
)
def test_only_some_experts_on_the_host(as_resident, pattern):
    outcome = as_resident("many-experts", SHORT, TIGHT, also=["-ot", f"{pattern}=CPU"])
    assert tokens_served(outcome) == SHORT_TOKENS


def test_the_cache_and_the_ring_share_the_budget(same_logits, controlled):
    def run(budget):
        steps, variables = ["logits=64", "hook=count"], controlled("starve=transfer")
        return same_logits(
            "many-experts", ALL_LAYERS_ON_HOST, str(budget), variables, steps=steps, cache="on"
        )

    budget = 4 << 20
    outcome = run(budget)
    assert tokens_served(outcome) == (64, 0)
    assert outcome.moved > outcome.served("prompts")[0].moved
    [without], [peak] = (counts(it, "peak_device_bytes") for it in (run(0), outcome))
    assert budget / 2 < peak - without <= budget


@slow
@pytest.mark.parametrize("layers", ["0", "2"])
def test_prompts_with_few_layers_on_the_gpu(same_on_each_build, layers):
    variables = layered_for_cache("starve=compute")
    options = ["-ngl", layers, *ON_HOST]
    outcome = same_on_each_build("many-experts", options, "4M", variables, cache="on")
    assert tokens_served(outcome) == (96, 0)


@slow
def test_generation_caches_only_for_the_layers_on_the_gpu(as_resident):
    # The output is one of the two.
    outcome = as_resident("many-experts", ["generate=5"], options=["-ngl", "2"])
    assert 0 < outcome.served("generation")[0].moved <= 5 * 2 * EXPERT


@slow
def test_generation_with_no_layer_on_the_gpu_makes_no_cache(same_logits):
    outcome = same_logits("many-experts", ["-ngl", "0"], steps=["generate=2"], cache="on")
    assert not any("caches" in line for line in outcome.lines)


@pytest.mark.parametrize("release", [NEWEST, slow_case(REFERENCE)])
def test_each_of_two_gpus_caches_its_own_layers(as_resident, build, release):
    others = {"variables": layered_for_cache("starve=transfer"), "program": build(release)}
    outcome = as_resident("many-experts", SHORT, TIGHT, ["-ts", "1,1"], devices="0,0", **others)
    served = {line.device: line.tokens for line in outcome.served("generation")}
    assert served == {"Vulkan0": 17, "Vulkan1": 17}


@slow
def test_with_an_evaluation_callback(as_resident, each_build):
    others = {"variables": layered_for_cache("starve=transfer"), "program": each_build}
    outcome = as_resident("many-experts", SHORT, TIGHT, ["--read-weights"], **others)
    assert tokens_served(outcome) == SHORT_TOKENS
    assert outcome.stdout.count("weight blk.2.ffn_gate_inp") == 6


def test_a_prompt_sends_only_what_is_absent(as_resident, model):
    steps = ["logits=32", "clear", "token=0"] * 3
    [served] = as_resident("many-experts", steps, slots(3 * 64)).served("prompts")
    assert served.cached_percent > 66
    assert served.moved <= bytes_of(model("many-experts"), "_exps")


@slow
def test_a_prompt_leaves_what_generation_needs(as_resident):
    # Each prompt uses more experts than the cache holds.
    again = ["clear", "token=0", "generate=2"]
    prompts = [step for turn in (1, 2, 3) for step in (f"token={100 * turn}", "logits=32", *again)]
    [served] = as_resident("many-experts", [*again * 12, *prompts], slots(80)).served("generation")
    # Only the first of the 15 turns has to miss.
    assert served.cached_percent > 100 * 13 / 15


@slow
def test_no_op_offload_keeps_the_experts_on_the_cpu(same_logits):
    options = [*EXPERTS_ON_HOST, "--no-op-offload"]
    outcome = same_logits("many-experts", options, steps=["logits=32", "generate=2"], cache="on")
    assert outcome.reports == ["moved 0 bytes: op offload is switched off"]


def test_what_it_says(as_resident):
    start, report, tiers = as_resident("many-experts", ["generate=5"], slots(96)).lines
    assert re.fullmatch(
        r"Vulkan0: caches 50% of the 4\.\d+ MiB of experts in host memory, "
        r"in 2\.\d+ MiB of GPU memory, on the \w+ queue",
        start,
    )
    assert re.match(r"Vulkan0: generation: 5 tokens at [\d.]+ ms each, [\d.]+ of them wait", report)
    assert sum(map(float, re.findall(r"([\d.]+)%", report))) == pytest.approx(100, abs=0.2)
    assert re.fullmatch(
        r"Vulkan0: generation: RAM cache \d+ hits, \d+ bytes; page cache .*; disk 0 hits, 0 bytes; "
        r"the RAM cache holds .* of 4\.\d+ MiB",
        tiers,
    )
