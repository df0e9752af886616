"""Where Sluice cannot help, it says why in one line, and llama.cpp runs as it would have."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from programs import ALL_LAYERS_ON_HOST
from support import compiled, layered

HERE = Path(__file__).parent


def only_reason(outcome):
    """It must also be the report's reason."""
    [line] = [line for line in outcome.lines if line not in outcome.reports]
    reason = line.removesuffix("; llama.cpp goes on without Sluice")
    assert reason != line
    assert outcome.reports == [f"moved 0 bytes: {reason}"]
    return reason


def one_pass_as_without_sluice(llama, variables=None, wrapper=()):
    program, *arguments = *wrapper, sys.executable, HERE / "graphs.py", llama.ggml, "one_pass"
    outcome = llama.run(program, arguments, [], variables)
    assert outcome.stdout == llama.run(program, arguments, None, variables).stdout != ""
    return outcome


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SLUICE_WORKERS", "many"),
        ("SLUICE_BUDGET", "lots"),
        ("SLUICE_TRANSFER_QUEUE", "dedicated"),
    ],
)
def test_a_setting_that_cannot_be_met(llama, name, value):
    assert value in only_reason(one_pass_as_without_sluice(llama, {name: value}))


def test_a_transfer_that_fails_in_the_proof(llama):
    variables = layered("fail_queue=1,fail_submit=1", validated=False)
    reason = only_reason(one_pass_as_without_sluice(llama, variables))
    assert reason.startswith("a transfer failed: vkQueueSubmit")


@pytest.mark.parametrize("submit", [20, 35])
def test_a_transfer_that_fails_in_mid_pass(same_logits, submit):
    variables = layered(f"fail_queue=1,fail_submit={submit}", validated=False)
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, "640K", variables)
    started, failed, *_report = outcome.lines
    assert "streams" in started
    assert failed.startswith("a transfer failed: vkQueueSubmit")
    assert outcome.moved > 0


def test_a_ggml_that_fails_the_proof(llama, tmp_path):
    options = "-shared", "-fPIC", f"-I{llama.include}"
    variables = {"LD_PRELOAD": str(compiled("repacking_ggml", tmp_path, *options))}
    outcome = one_pass_as_without_sluice(llama, variables)
    assert only_reason(outcome).endswith("a test graph gives other bytes through Sluice")


def test_a_ggml_that_lacks_a_function(llama, tmp_path):
    shutil.copytree(llama.lib, tmp_path / "lib", copy_function=os.symlink)
    (tmp_path / "bin").symlink_to("lib")
    base = tmp_path / "lib/libggml-base.so"
    code = base.read_bytes()
    base.unlink()
    base.write_bytes(code.replace(b"\0ggml_version\0", b"\0ggml_renamed\0"))
    outcome = one_pass_as_without_sluice(replace(llama, prefix=tmp_path))
    assert only_reason(outcome) == f"{base} has no function ggml_version"


@pytest.mark.parametrize(
    ("variable", "reason"),
    [("LD_PRELOAD", "was not preloaded"), ("VK_INSTANCE_LAYERS", "layer was not loaded")],
)
def test_a_script_that_clears_a_variable(llama, variable, reason):
    wrapper = shutil.which("env"), "-u", variable
    assert reason in only_reason(one_pass_as_without_sluice(llama, wrapper=wrapper))


def test_a_program_that_is_linked_statically(llama, tmp_path):
    outcome = llama.run(compiled("static_program", tmp_path, "-lvulkan"), [], [])
    assert "linked in statically" in only_reason(outcome)


def test_a_build_without_vulkan(build, model):
    arguments = [*model("llama"), "-p", "2", "-n", "0", "-r", "1"]
    outcome = build(os.environ["LLAMA_WITHOUT_VULKAN"]).run("llama-bench", arguments, [])
    assert "no Vulkan backend" in only_reason(outcome)
    assert "pp2" in outcome.stdout
