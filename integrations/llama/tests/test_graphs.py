"""Graphs and lifetimes that none of llama.cpp's programs has with these models."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from programs import Outcome
from support import layered


@pytest.mark.parametrize("mode", ["plain", "pipeline"])
@pytest.mark.parametrize("queues", ["starve=transfer", "starve=compute"])
def test_shared_weights_freed_weights_and_an_abrupt_exit(llama, mode, queues):
    def run(launcher, variables):
        script = [sys.executable, Path(__file__).with_name("graphs.py"), llama.prefix, mode]
        variables = {**os.environ, "LD_PRELOAD": str(llama.no_blas), **variables}
        done = subprocess.run(
            [*launcher, *script], env=variables, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr
        return Outcome(done.stdout, done.stderr)

    launcher = [llama.sluice, "run", "--report", "--budget", "600K", "--"]
    outcome = run(launcher, layered(queues, validated=False))
    assert outcome.stdout == run([], {}).stdout != ""
    assert outcome.moved >= 8 * 12 * 128 * 128 * 4
    assert "test-layer: error" not in outcome.stderr
