"""Graphs and lifetimes that none of llama.cpp's programs has with these models."""

import sys
from functools import partial
from pathlib import Path

import pytest
from support import layered

WEIGHT_BYTES = 128 * 128 * 4


def same_results(llama, case, layer_settings):
    arguments = [Path(__file__).with_name("graphs.py"), llama.prefix, case]
    run = partial(llama.run, sys.executable, arguments, timeout=600)
    outcome = run(["--budget", "600K"], layered(layer_settings, validated=False))
    assert outcome.stdout == run().stdout != ""
    assert "test-layer: error" not in outcome.stderr
    return outcome


@pytest.mark.parametrize(
    "case",
    [
        "lifetimes",
        "lifetimes_in_a_pipeline",
        "two_contexts_change_threads",
        "a_callback_cuts_splits_short",
    ],
)
@pytest.mark.parametrize("queues", ["starve=transfer", "starve=compute"])
def test_results_are_stock_ggmls(llama, case, queues):
    assert same_results(llama, case, queues).moved >= 8 * 12 * WEIGHT_BYTES


def test_a_tensor_stays_whole_when_another_contexts_transfer_fails(llama):
    case = "another_context_runs_between_two_experts"
    outcome = same_results(llama, case, "fail_queue=1,fail_submit=1")
    assert "a transfer failed" in outcome.stderr
    assert outcome.moved >= 2 * WEIGHT_BYTES
