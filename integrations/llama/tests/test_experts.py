"""Which experts are sent without the cache, for each way in which an architecture uses them."""

import re

import pytest
from programs import ALL_LAYERS_ON_HOST, EXPERTS_ON_HOST
from support import EXPERT_BUDGET, PASSES, bytes_of, streamed


@pytest.mark.parametrize("budget", ["0", EXPERT_BUDGET])
def test_only_the_experts_in_use_are_sent(same_on_each_build, model, budget):
    outcome = same_on_each_build("many-experts", EXPERTS_ON_HOST, budget)
    assert 0 < outcome.moved < 0.6 * PASSES * bytes_of(model("many-experts"), "_exps")


def test_whole_tensors_are_sent_from_64_choices_for_each_expert_on(same_logits, model):
    # One batch of 128 tokens makes 1024 choices among 16 experts.
    options, steps = [*EXPERTS_ON_HOST, "-ub", "128"], ["logits=128"]
    outcome = same_logits("most-experts", options, EXPERT_BUDGET, also=["--no-mmap"], steps=steps)
    assert outcome.pinned == bytes_of(model("most-experts"), "_exps")


@pytest.mark.parametrize(("source", "queue"), [("--mmap", "transfer"), ("--no-mmap", "compute")])
def test_a_layers_later_tensors_follow_into_the_ring(same_on_each_build, starved, source, queue):
    # Without a ring, each tensor's experts go to the scheduler's copy.
    in_use = same_on_each_build("half-experts", EXPERTS_ON_HOST, "0").moved
    outcome = same_on_each_build(
        "half-experts", EXPERTS_ON_HOST, EXPERT_BUDGET, starved(queue), also=[source]
    )
    assert outcome.moved == in_use
    assert outcome.pinned == (outcome.found_in("RAM cache") if source == "--mmap" else in_use)


def test_some_layers_experts(same_on_each_build, model):
    outcome = same_on_each_build("many-experts", ["-ngl", "99", "-ot", r"blk\.0\..*_exps=CPU"])
    assert 0 < outcome.moved <= PASSES * bytes_of(model("many-experts"), "blk.0.ffn")


@pytest.mark.parametrize("name", ["biased-experts", "hybrid"])
@pytest.mark.parametrize(
    ("placement", "queue"),
    [(EXPERTS_ON_HOST, "transfer"), (["-ngl", "99", "-ot", "blk=CPU"], "compute")],
    ids=["experts", "layers"],
)
def test_an_architecture(same_on_each_build, starved, model, name, placement, queue):
    outcome = same_on_each_build(name, placement, EXPERT_BUDGET, starved(queue))
    # Each token chooses 2 of the 64 experts, so a pass cannot do with fewer.
    assert outcome.moved > PASSES * bytes_of(model(name), "_exps") * 2 / 64


def test_a_real_model(same_on_each_build, starved, real_model):
    path = real_model("ibm-granite/granite-3.1-1b-a400m-instruct", 2, otherwise="half-experts")
    variables = starved("transfer")
    outcome = same_on_each_build(path, ALL_LAYERS_ON_HOST, "128M", variables, steps=["logits=64"])
    assert outcome.moved > bytes_of(["-m", path], "_exps") / 4


@pytest.mark.parametrize("source", ["--mmap", "--no-mmap"])
def test_beside_llama_cpps_own_cache(same_logits, source):
    # This cache has too few slots for a prompt's batch, so it serves only generation.
    options = [*EXPERTS_ON_HOST, "--moe-cache-mib", "1"]
    steps = ["logits=64", "generate=6", "logits=64", "generate=2"]
    also = ["-v", source]
    outcome = same_logits(
        "many-experts", options, EXPERT_BUDGET, also=also, steps=steps, cache="on"
    )
    assert not any("caches" in line for line in outcome.lines)
    assert re.search(r"moe_cache: .*hits = [1-9]", outcome.stderr)
    if source == "--mmap":
        assert streamed(outcome) > 0
    else:
        assert outcome.reports == ["moved 0 bytes: llama.cpp's own expert cache sends the experts"]
