import os

import gguf

BUILDS = os.environ["LLAMA_BUILDS"].split()
PASSES = 3
TOKENS = 32 * PASSES


def layered(settings, *, validated=True):
    """The variables for a run on the test layer's queues."""
    layers = os.environ["TEST_LAYERS"] if validated else "VK_LAYER_SLUICE_test"
    return {"VK_INSTANCE_LAYERS": layers, "SLUICE_TEST_LAYER": settings}


def bytes_of(arguments, pattern):
    """The size of the model's tensors that have `pattern` in their names."""
    return sum(t.n_bytes for t in gguf.GGUFReader(arguments[1]).tensors if pattern in t.name)
