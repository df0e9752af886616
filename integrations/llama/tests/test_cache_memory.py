"""The expert cache gives way to llama.cpp, keeps nothing that it should not, and fails cleanly."""

import re
import time
from pathlib import Path

import pytest
from programs import EXPERTS_ON_HOST
from session import Session
from support import EXPERT, ON_HOST, counts, slots, tokens_served

MEBIBYTE = 1 << 20
# `--budget auto` leaves this free, even where llama.cpp's own margin is 0.
LEAST_MARGIN = 256 * MEBIBYTE
NO_MARGIN = {"LLAMA_ARG_FIT_TARGET": "0"}
SMALL = ["-c", "256"]
ALL_EXPERTS = 3 * 64 * EXPERT


@pytest.fixture(scope="module")
def generate(as_resident, controlled):
    """Generates three tokens before the steps and three after them, and counts each time."""

    def run(steps=(), budget="auto", layer="", variables=None):
        variables = controlled(f"memory=no_bar,{layer}") | NO_MARGIN | (variables or {})
        steps = ["generate=3", "hook=count", *steps, "generate=3", "hook=count"]
        return as_resident("many-experts", steps, budget, SMALL, variables=variables)

    return run


@pytest.fixture(scope="module")
def own_bytes(generate):
    """The GPU memory in use beside the cache."""
    return counts(generate(budget=slots(2)), "device_bytes")[0] - 2 * EXPERT


@pytest.mark.parametrize("target", [0, pytest.param(700, marks=pytest.mark.slow)])
def test_auto_leaves_the_margin_free_and_hides_the_cache(generate, own_bytes, target):
    margin, spare = max(LEAST_MARGIN, target * MEBIBYTE), 2 * MEBIBYTE
    layer = f"heap_budget={own_bytes + spare + margin}"
    outcome = generate(["devices"], layer=layer, variables={"LLAMA_ARG_FIT_TARGET": str(target)})
    assert tokens_served(outcome) == (0, 6)
    assert counts(outcome, "device_bytes")[0] == pytest.approx(own_bytes + spare, abs=2 * EXPERT)
    cached = ALL_EXPERTS * int(re.search(r"caches (\d+)%", outcome.stderr)[1]) / 100
    shown_free = int(re.search(r"device Vulkan0 (\d+)", outcome.stdout)[1])
    assert shown_free == pytest.approx(margin + cached, abs=3 * EXPERT)


@pytest.mark.parametrize(
    ("budget", "spare", "line"),
    [
        (slots(1), ALL_EXPERTS, r"no expert cache, .* 51 KiB: the budget .*; raise --budget"),
        ("auto", 0, r"no expert cache, .* beyond llama.cpp's margin; lower --fit-target .*"),
        ("1G", ALL_EXPERTS // 2, r"the expert cache is small: only 2\.\d+ MiB .* --cpu-moe"),
    ],
)
def test_it_says_what_a_missing_or_small_cache_lacks(
    llama, model, controlled, own_bytes, budget, spare, line
):
    layer = f"memory=no_bar,heap_budget={own_bytes + spare + LEAST_MARGIN - MEBIBYTE // 4}"
    arguments = [*model("many-experts"), *EXPERTS_ON_HOST, *SMALL, "-ub", "32", "-fa", "off"]
    variables = controlled(layer) | NO_MARGIN
    lines = llama.run("drive", [*arguments, "generate=2"], ["--budget", budget], variables).lines
    assert sum(bool(re.fullmatch(f"Vulkan0: {line}", said)) for said in lines) == 1, lines


def test_a_small_dense_weight_takes_little_of_the_budget(llama, model):
    placement = ["-ot", "_exps=CPU", "-ot", "blk.0.ffn_gate_inp=CPU"]
    arguments = [*model("many-experts"), *placement, *SMALL, "-ub", "32", "-fa", "off"]
    outcome = llama.run("drive", [*arguments, "generate=2"], ["--budget", slots(96)])
    assert re.search(r"caches 4[89]% of", outcome.stderr), outcome.lines


def test_a_second_context_evicts_the_cache(generate, own_bytes):
    # The context takes more than half of the margin, so no cache can be made beside it.
    layer = f"heap_budget={own_bytes + ALL_EXPERTS + LEAST_MARGIN}"
    outcome = generate(["other=90000", "hook=count", "hook=heap_budget=none"], layer=layer)
    assert tokens_served(outcome) == (0, 6)
    _, evicted, remade = counts(outcome, "device_bytes")
    assert remade - evicted == pytest.approx(ALL_EXPERTS, abs=2 * EXPERT)


def test_so_does_an_allocation_that_fails_within_the_drivers_budget(generate, own_bytes):
    limit = f"hook=heap_limit={own_bytes + ALL_EXPERTS + MEBIBYTE // 4}"
    outcome = generate([limit, "other=512", "hook=count", "hook=heap_limit=none"])
    assert tokens_served(outcome) == (0, 6)
    before, evicted, remade = counts(outcome, "device_bytes")
    assert evicted < before < remade


@pytest.mark.slow
def test_a_context_that_fits_leaves_the_cache_alone(generate):
    before, beside, _ = counts(generate(["other=512", "hook=count"]), "device_bytes")
    assert ALL_EXPERTS < before < beside


@pytest.mark.slow
def test_a_context_takes_its_cache_with_it(as_resident, controlled):
    steps = ["generate=2", "hook=count", "batch=32"] * 3
    outcome = as_resident("many-experts", steps, variables=controlled())
    assert [line.tokens for line in outcome.served("generation")] == [2] * 3
    assert len(set(counts(outcome, "device_bytes")[1:])) == 1
    assert len(set(counts(outcome, "live_objects")[1:])) == 1


@pytest.fixture(scope="module")
def with_fault(as_resident, controlled):
    """Gives the line about the fault. A prompt has the same logits with the cache and without."""

    def run(fault, source="--mmap"):
        steps = ["logits=32", f"hook={fault}", "logits=32", "logits=32"]
        also, variables = [*ON_HOST, "--retry", source], controlled() | {"GGML_NO_BACKTRACE": "1"}
        outcome = as_resident("many-experts", steps, also=also, variables=variables)
        assert outcome.stdout.count("failed\n") == 1
        [line] = [line for line in outcome.lines if "llama.cpp goes on without" in line]
        assert re.fullmatch(r"Vulkan0: a batch is lost, .* without the expert cache", line)
        return line

    return run


@pytest.mark.parametrize(
    ("submit", "source"), [(1, "--mmap"), pytest.param(4, "--no-mmap", marks=pytest.mark.slow)]
)
def test_a_transfer_that_fails_costs_one_batch(with_fault, submit, source):
    assert "vkQueueSubmit" in with_fault(f"fail_queue=1,fail_submit={submit}", source)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["fail_queue=0,fail_submit", "fail_allocation"])
def test_so_does_any_other_call_of_the_caches(with_fault, fault):
    endings = []
    for call in range(2, 7):
        try:
            endings.append(with_fault(f"{fault}={call}"))
        except RuntimeError as ended:
            endings.append(str(ended))
    # ggml ends the program when a call of its own fails.
    others = [ending for ending in endings if "an instance of 'vk::OutOf" not in ending]
    assert others
    assert all(ending.startswith("Vulkan0: a batch is lost") for ending in others), others


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["lose_device=3", "loss=silent,lose_device=5"])
def test_a_lost_device_ends_the_program_as_without_sluice(with_fault, fault):
    with pytest.raises(RuntimeError, match="DeviceLost"):
        with_fault(fault)


@pytest.mark.slow
def test_with_no_memory_for_the_cache_the_cpu_generates(same_logits, controlled, own_bytes):
    steps = ["batch=32", f"hook=heap_limit={own_bytes + MEBIBYTE}", "generate=3"]
    options, variables = [*EXPERTS_ON_HOST, *SMALL], controlled("memory=no_bar")
    outcome = same_logits("many-experts", options, "8M", variables, steps=steps, cache="on")
    assert re.fullmatch(r"Vulkan0: .*memory.*without the expert cache", outcome.lines[0])


def thread_times(process):
    """The clock ticks that each of Sluice's threads has run for, but the one that watches RAM."""
    stats = [path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/stat")]
    own = [stat for stat in stats if re.search(r"\(sluice-(?!fill)", stat)]
    return [stat.split(")")[1].split()[11:13] for stat in own]


@pytest.fixture
def session(llama, model, controlled, tmp_path):
    arguments = [*model("many-experts"), *EXPERTS_ON_HOST, *SMALL, "-fa", "off"]
    sluice = ["--budget", slots(8), "--expert-cache", "on"]
    with Session(llama, arguments, sluice, controlled(), tmp_path / "run") as running:
        yield running


def test_its_threads_sleep_when_idle_and_end_at_an_exit(session):
    session.ask("generate=3")
    session.ask("hook=count")
    time.sleep(0.5)
    before = thread_times(session)
    time.sleep(0.5)
    assert thread_times(session) == before != []
    session.stdin.write("abandon\n")
    outcome = session.finish()
    assert tokens_served(outcome) == (0, 4)
    assert "thread drive" in outcome.stdout
    assert "thread sluice-fetch" not in outcome.stdout


@pytest.mark.slow
def test_memory_stays_flat(session):
    def after_more_tokens():
        for step in ["generate=150", "clear", "logits=3"]:
            session.ask(step)
        sums = Path(f"/proc/{session.pid}/smaps_rollup").read_text()
        # Huge pages are pinned memory, which is bounded, and which the kernel fills in late.
        total, huge = map(int, re.findall(r"(?:Anonymous|AnonHugePages):\s+(\d+)", sums))
        return session.ask("hook=count")[:2], total - huge

    # Memory rises by some megabytes in the first rounds. The 10,000 tokens after those count.
    rounds = [after_more_tokens() for _ in range(83)]
    (objects, kibibytes), (later_objects, later) = rounds[16], rounds[-1]
    assert later_objects == objects
    assert later - kibibytes < 512, [size for _, size in rounds]
    assert tokens_served(session.finish()) == (0, 83 * 153)
