"""`--expert-cache auto` keeps the faster way, and plans the graph again without harm."""

import numpy as np
import pytest
from programs import EXPERTS_ON_HOST
from support import compiled, complaints, layered, slots, tokens_served

VOCABULARY = 512
TOKENS, CPU_TRIAL = 16, 4


@pytest.fixture(scope="module")
def generate(llama, model, tmp_path_factory):
    """Gives the logits by token, and the outcome. The model has a recurrent state to lose."""

    def run(placement, sluice=None, variables=None):
        path = tmp_path_factory.mktemp("logits") / "logits"
        arguments = [
            *model("hybrid"),
            *placement,
            "-ub",
            "32",
            "-fa",
            "off",
            "--logits",
            path,
            f"generate={TOKENS}",
        ]
        outcome = llama.run("drive", arguments, sluice, variables)
        assert complaints(outcome) == []
        return np.fromfile(path, np.float32).reshape(-1, VOCABULARY), outcome

    return run


@pytest.fixture(scope="module")
def slow_cpu(llama, tmp_path_factory):
    options = "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{llama.include}"
    return {"LD_PRELOAD": str(compiled("slow_cpu", tmp_path_factory.mktemp("mocks"), *options))}


def assert_close(logits, resident):
    """The CPU rounds an expert's input to 8 bits, so its results differ a little."""
    errors = np.linalg.norm(logits - resident, axis=1) / np.linalg.norm(resident, axis=1)
    # At the next token, that makes a router choose another expert, also without Sluice.
    assert 0 < errors[:10].max() < 0.02


def test_the_cache_is_kept_beside_a_slow_cpu(generate, slow_cpu):
    logits, outcome = generate(EXPERTS_ON_HOST, ["--budget", slots(80)], slow_cpu)
    assert tokens_served(outcome) == (0, TOKENS - CPU_TRIAL)
    assert f"on the CPU, for comparison: {CPU_TRIAL} tokens" in outcome.lines[-1]
    assert_close(logits, generate([])[0])


def test_the_cpu_is_kept_beside_a_slow_link(generate):
    # The family's first queue is ggml's, which the way through the CPU needs too.
    variables = layered("starve=transfer,starve_queue=1,quiet_ms=400", validated=False)
    logits, outcome = generate(EXPERTS_ON_HOST, ["--budget", slots(2)], variables)
    _, tried = tokens_served(outcome)
    assert 2 <= tried < TOKENS - CPU_TRIAL
    assert f"on the CPU, which is in use now: {TOKENS - tried} tokens" in outcome.lines[-1]
    assert_close(logits, generate([])[0])
