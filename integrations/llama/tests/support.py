import os
import re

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


def layered(settings, *, validated=True):
    """The variables for a run on the test layer's queues."""
    layers = os.environ["TEST_LAYERS"] if validated else "VK_LAYER_SLUICE_test"
    return {
        "VK_INSTANCE_LAYERS": layers,
        "SLUICE_TEST_LAYER": settings,
        # The hazards that `complaints` leaves out must not use up the limit on like messages.
        "VK_LAYER_ENABLE_MESSAGE_LIMIT": "0",
    }


def complaints(outcome):
    """What the validation layer and the test layer have found.

    ggml binds more than its kernels touch, so validation sees hazards between two of them in one
    command buffer. Those are left out, since Sluice records nothing there.
    """
    between_kernels = r".*SYNC-HAZARD.*\nvkCmdDispatch\(\).* by another vkCmdDispatch command.*"
    text = re.sub(between_kernels, "", outcome.stdout + outcome.stderr)
    return re.findall(r".*(?:Validation Error|VUID-|SYNC-HAZARD|test-layer: error).*\n?.*", text)


def streamed(outcome):
    """The bytes that moved in a run in which Sluice has said that it streams, and nothing else."""
    said = [re.match(r"Vulkan\d: (streams|moved) |", line)[1] for line in outcome.lines]
    assert set(said) == {"streams", "moved"}, outcome.lines
    return outcome.moved


def bytes_of(arguments, pattern):
    """The size of the model's tensors that have `pattern` in their names."""
    return sum(t.n_bytes for t in gguf.GGUFReader(arguments[1]).tensors if pattern in t.name)
