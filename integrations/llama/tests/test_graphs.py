"""Graphs and lifetimes that none of llama.cpp's programs has with these models."""

import functools
import sys
from pathlib import Path

import pytest
from support import complaints, layered, tokens_served

PASS_BYTES = 12 * 128 * 128 * 4


@pytest.fixture(scope="module")
def run_case(llama):
    @functools.cache
    def run(case, budget=None, layer=""):
        arguments = [Path(__file__).with_name("graphs.py"), llama.ggml, case]
        sluice = budget and ["--budget", budget]
        outcome = llama.run(sys.executable, arguments, sluice, layered(layer, validated=False))
        # By itself, ggml uses its buffers on two families without handing them over.
        assert not sluice or complaints(outcome) == []
        assert outcome.stdout != ""
        return outcome

    return run


@pytest.mark.parametrize(
    "case",
    [
        "lifetimes",
        "lifetimes_in_a_pipeline",
        "two_contexts_change_threads",
        "a_pass_starts_while_another_contexts_is_on_the_gpu",
        "a_callback_cuts_splits_short",
        "one_graph_runs_again_with_changed_weights",
    ],
)
@pytest.mark.parametrize("queues", ["starve=transfer", "starve=compute"])
def test_results_are_stock_ggmls(run_case, case, queues):
    outcome = run_case(case, "300K", queues)
    assert outcome.stdout == run_case(case).stdout
    assert outcome.moved >= 7 * PASS_BYTES


@pytest.mark.parametrize("queues", ["starve=transfer", "starve=compute", "queues=one"])
def test_without_a_ring_weights_go_to_the_schedulers_copies(run_case, queues):
    outcome = run_case("one_pass", "0", queues)
    assert outcome.stdout == run_case("one_pass").stdout
    assert outcome.moved == PASS_BYTES


@pytest.mark.parametrize("queues", ["starve=transfer", "starve=compute"])
def test_pinned_weights_with_no_room_to_overlap_are_copied_by_ggml(run_case, queues):
    outcome = run_case("pinned_and_ordinary_weights", "100K", queues)
    assert outcome.stdout == run_case("pinned_and_ordinary_weights").stdout
    assert (outcome.moved, outcome.pinned) == (PASS_BYTES // 2, 0)


def test_a_second_scheduler_leaves_the_first_ones_graph_as_it_is(run_case):
    outcome = run_case("two_schedulers_share_an_expert_cache", "1M")
    assert outcome.stdout == run_case("two_schedulers_share_an_expert_cache").stdout
    assert tokens_served(outcome) == (32 + 1024 + 32, 0)


def test_where_that_is_so_of_all_weights_sluice_says_so(run_case):
    said, report = run_case("pinned_weights", "100K").lines
    assert said.startswith("nothing to stream: the weights are pinned")
    assert report.startswith("moved 0 bytes: the weights are pinned")


def test_pinned_weights_are_known_as_such_with_two_devices(llama):
    arguments = [Path(__file__).with_name("graphs.py"), llama.ggml, "pinned_weights"]
    variables = layered("", validated=False) | {"GGML_VK_VISIBLE_DEVICES": "0,0"}
    outcome = llama.run(sys.executable, arguments, [], variables)
    assert outcome.stdout == llama.run(sys.executable, arguments, None, variables).stdout
    assert outcome.pinned == PASS_BYTES


def test_ggmls_idle_threads_leave_their_cores_to_a_pass(run_case):
    runs = (run_case("spinning_cpu_threads_after_a_pass", budget) for budget in (None, "300K"))
    assert [outcome.stdout.split()[-1] for outcome in runs] == ["1", "0"]


def test_a_forked_child_can_exit(run_case):
    assert run_case("a_forked_child_exits", "300K").stdout.split()[-1] == "0"


def test_a_graph_that_offloads_no_matmul_is_left_alone(run_case):
    assert run_case("a_norm_over_many_heads", "300K").moved == 0


def test_an_idle_ring_is_freed(run_case):
    assert run_case("the_ring_is_freed_when_idle", "8M").moved > 4 << 20


def test_with_the_systems_older_loader_and_no_other_layer(llama):
    arguments = [Path(__file__).with_name("graphs.py"), llama.ggml, "one_pass"]
    run = functools.partial(llama.run, sys.executable, arguments, variables={"LD_LIBRARY_PATH": ""})
    outcome = run([])
    assert outcome.stdout == run().stdout != ""
    assert outcome.moved == PASS_BYTES


def test_the_thread_records_on_while_the_gpu_computes(run_case):
    runs = (run_case("waits_of_a_pass", budget).stdout.split() for budget in (None, "300K"))
    (stock_result, stock_waits), (result, waits) = runs
    assert result == stock_result
    assert int(stock_waits) >= 12
    assert int(waits) <= 6


def test_on_nvidia_ggmls_submissions_and_sluices_take_turns(run_case):
    # The layer complains if two threads submit at once.
    assert run_case("lifetimes", "300K", "vendor=nvidia").moved >= 7 * PASS_BYTES


def test_the_ring_gives_way_to_what_ggml_allocates(run_case):
    case, layer = "memory_left_after_a_pass", "heap_limit=4M"
    outcome = run_case(case, "1M", layer)
    assert outcome.stdout == run_case(case, None, layer).stdout
    assert outcome.moved == 4 * PASS_BYTES
