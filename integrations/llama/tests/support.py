import os
import re
import subprocess
from pathlib import Path

import gguf

# A build is named by its number on conda-forge, by its release of node-llama-cpp, or "newest".
MAIN_BUILDS = ["newest", os.environ["LLAMA_REFERENCE"]]
OLDER_BUILDS = os.environ["LLAMA_OLDER"].split()
RELEASES = os.environ["LLAMA_RELEASES"].split()
PASSES = 3
TOKENS = 32 * PASSES
# A pass of the dense model sends about twice this, and its largest weight takes a sixth of it.
WRAPPING = "640K"
# This holds five tensors of 64 experts, and such a model has nine.
EXPERT_BUDGET = "3M"
# The bytes of one expert of a tiny model, with all of its matrices.
EXPERT = 3 * 8704
ON_HOST = ["-ot", "_exps=CPU"]


def compiled(name, folder, *options):
    source = Path(__file__).parent / f"mocks/{name}.c"
    subprocess.run(["cc", source, "-o", folder / name, *options], check=True)
    return folder / name


def layered(settings, *, validated=True):
    """The variables for a run on the test layer's queues."""
    layers = os.environ["TEST_LAYERS"] if validated else "VK_LAYER_SLUICE_test"
    return {
        "VK_INSTANCE_LAYERS": layers,
        "SLUICE_TEST_LAYER": settings,
        # The hazards that `complaints` leaves out must not use up the limit on like messages.
        "VK_LAYER_ENABLE_MESSAGE_LIMIT": "0",
    }


def layered_for_cache(settings):
    """ggml binds whole banks, so validation would take each kernel for a reader of every slot."""
    return layered(settings) | {"VK_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "0"}


def slots(count):
    """The budget for this many of a tiny model's experts."""
    return str(count * EXPERT)


def tokens_served(outcome):
    """The tokens of prompts and of generation that have gone through a cache."""
    kinds = ("prompts", "generation")
    return tuple(sum(line.tokens for line in outcome.served(kind)) for kind in kinds)


def counts(outcome, name):
    """One of the test layer's counts, at each `hook=count` step."""
    return [
        int(value) for value in re.findall(rf"^count {name} (\d+)", outcome.stdout, re.MULTILINE)
    ]


def complaints(outcome):
    """What the validation layer and the test layer have found.

    ggml binds more than its kernels touch, so validation sees hazards between two of them in one
    command buffer. Those are left out, since Sluice records nothing there.
    """
    between_kernels = r".*SYNC-HAZARD.*\nvkCmdDispatch\(\).* by another vkCmdDispatch command.*"
    text = re.sub(between_kernels, "", outcome.stdout + outcome.stderr)
    return re.findall(r".*(?:Validation Error|VUID-|SYNC-HAZARD|test-layer: error).*\n?.*", text)


def streamed(outcome):
    """The bytes that moved in a run in which Sluice has said that it works, and nothing else."""
    starts = [line for line in outcome.lines if line not in outcome.reports + outcome.tiers]
    assert starts, outcome.lines
    assert all(re.match(r"Vulkan\d: (streams|caches) ", line) for line in starts), outcome.lines
    return outcome.moved


def bytes_of(arguments, pattern):
    """The size of the model's tensors that have `pattern` in their names."""
    return sum(t.n_bytes for t in gguf.GGUFReader(arguments[1]).tensors if pattern in t.name)
