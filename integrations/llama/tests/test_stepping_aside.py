"""Where Sluice cannot help, it says why in one line, and llama.cpp runs as it would have."""

import os
import subprocess
from dataclasses import replace

import pytest
from programs import ALL_LAYERS_ON_HOST
from support import layered


def only_reason(outcome):
    [line] = [line for line in outcome.lines if " bytes" not in line]
    assert line.endswith("; llama.cpp goes on without Sluice")
    return line


def test_a_budget_above_the_free_memory(same_logits):
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, "1T", also=["-dev", "Sluice0"])
    assert "too little for a --budget of 1 TiB" in only_reason(outcome)
    assert outcome.moved == 0


def test_a_ring_that_cannot_be_allocated(same_logits):
    variables = layered("heap_limit=200M", validated=False)
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, "256M", variables)
    assert "too little GPU memory" in only_reason(outcome)


@pytest.mark.parametrize(
    ("name", "value"), [("SLUICE_WORKERS", "many"), ("SLUICE_TRANSFER_QUEUE", "dedicated")]
)
def test_a_setting_that_cannot_be_met(same_logits, name, value):
    outcome = same_logits(
        "llama", ALL_LAYERS_ON_HOST, "4M", {name: value}, also=["-dev", "Sluice0"]
    )
    assert value in only_reason(outcome)


@pytest.mark.parametrize("submit", [3, 30])
def test_a_transfer_that_fails_in_mid_pass(same_logits, submit):
    variables = layered(f"fail_queue=1,fail_submit={submit}", validated=False)
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, "640K", variables)
    assert "a transfer failed: vkQueueSubmit" in only_reason(outcome)
    assert outcome.moved > 0


def test_an_unknown_layout(llama, model, tmp_path):
    source = 'const char *ggml_version(void) { return "0.99.0"; }'
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "new.so"],
        input=source.encode(),
        check=True,
    )
    arguments = [*model("llama"), "-p", "2", "-n", "0", "-r", "1"]
    outcome = llama.run("llama-bench", arguments, [], {"LD_PRELOAD": str(tmp_path / "new.so")})
    assert "the layout of ggml 0.99.0" in only_reason(outcome)
    assert "pp2" in outcome.stdout


def test_a_build_without_vulkan(build, model):
    arguments = [*model("llama"), "-p", "2", "-n", "0", "-r", "1"]
    outcome = build(os.environ["LLAMA_UNSUPPORTED"]).run("llama-bench", arguments, [])
    assert "no Vulkan backend" in only_reason(outcome)
    assert "pp2" in outcome.stdout


def test_a_program_that_never_loads_the_plug_in(llama, model, tmp_path):
    hidden = tmp_path / "bin/llama-results"
    hidden.parent.mkdir()
    hidden.write_text(f'#!/bin/sh\nLD_PRELOAD= exec "{llama.prefix}/bin/llama-results" "$@"\n')
    hidden.chmod(0o755)
    _, outcome = replace(llama, prefix=tmp_path).logits([*model("llama"), "-ngl", "0"], 8, [])
    assert "has not loaded the plug-in" in only_reason(outcome)


def test_the_plug_in_without_its_layer(llama):
    variables = {"GGML_BACKEND_PATH": str(llama.sluice.with_name("libsluice_llama.so"))}
    outcome = llama.run("llama-bench", ["--list-devices"], None, variables)
    assert "layer was not loaded" in only_reason(outcome)
    assert "Vulkan0:" in outcome.stdout
