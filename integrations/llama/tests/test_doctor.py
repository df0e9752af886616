"""`sluice doctor` with a real llama.cpp."""

import re
import subprocess

import pytest
from programs import ALL_LAYERS_ON_HOST, EXPERTS_ON_HOST


@pytest.fixture
def doctor(llama, model):
    """Gives the exit code, and each subject's state and text."""

    def run(options, wrapper=(), name="llama", steps=("batch=32", "generate=999999")):
        # If it were not ended, this would generate for hours.
        program = [llama.prefix / "bin/drive", *model(name), *options, *steps]
        command = [llama.sluice, "doctor", "--", *wrapper, *program]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        lines = re.findall(r"^(ok|note|PROBLEM) +(\S+) +(.*(?:\n .*)*)", done.stdout, re.MULTILINE)
        return done.returncode, {subject: (state, text) for state, subject, text in lines}

    return run


def test_all_is_well(doctor, llama):
    code, found = doctor(ALL_LAYERS_ON_HOST)
    assert code == 0
    assert {found[name][0] for name in ("driver", "link", "ggml", "proof", "streaming")} == {"ok"}
    assert str(llama.lib.parent) in found["ggml"][1]
    assert found["streaming"][1].startswith("Vulkan0: streams")


def test_experts_are_promised_a_cache_before_any_batch(doctor):
    # As with --no-warmup, nothing is computed.
    code, found = doctor(EXPERTS_ON_HOST, name="many-experts", steps=["batch=32"])
    assert (code, found["proof"][0], found["streaming"][0]) == (0, "ok", "ok")
    assert "cache" in found["streaming"][1]


@pytest.mark.slow
@pytest.mark.parametrize("warm_up", ["--warmup", "--no-warmup"])
def test_a_server_with_experts(reference, model, warm_up):
    server = [reference.prefix / "bin/llama-server", *model("many-experts"), *EXPERTS_ON_HOST]
    command = [reference.sluice, "doctor", "--", *server, "-c", "256", "--port", "0", warm_up]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert re.search(r"^ok +streaming .*cache", done.stdout, re.MULTILINE)


def test_a_flag_that_leaves_sluice_idle_is_named(doctor):
    code, found = doctor([*ALL_LAYERS_ON_HOST, "--no-op-offload"])
    assert (code, found["streaming"][0]) == (0, "note")
    assert "Cure: leave out --no-op-offload" in found["streaming"][1]


def test_a_script_that_keeps_the_plug_in_out(doctor):
    code, found = doctor(ALL_LAYERS_ON_HOST, ["sh", "-c", 'LD_PRELOAD= "$@"; true', "sh"])
    assert (code, found["streaming"][0]) == (1, "PROBLEM")
    assert "LD_PRELOAD" in found["streaming"][1]
