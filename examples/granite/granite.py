"""Runs the expert layers of Granite 3.1 1B in a quarter of their size.

For each token of floats on stdin, it writes every layer's output to stdout. docs/models.md says
how to run it.
"""

import sys

import numpy as np
import sluice
from numpy.typing import NDArray

WIDTH, CHOICES = 1024, 8


def route(scores: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Chooses the experts with the best scores, and weights them by a softmax."""
    ids = np.argsort(-scores)[:, :CHOICES]
    best = np.take_along_axis(scores, ids, axis=1)
    odds = np.exp(best - best[:, :1])
    return ids, odds / odds.sum(axis=1, keepdims=True)


def main(path: str = "granite.gguf") -> None:
    x = np.frombuffer(sys.stdin.buffer.read(), np.float32).reshape(-1, WIDTH)
    with sluice.Model(path) as model, sluice.Device() as device:
        budget = sum(tensor.size for tensor in model if "_exps" in tensor.name) // 4
        layers = sluice.FeedForward(device, model, budget=budget)
        names = [f"blk.{index}.ffn_gate_inp.weight" for index in range(len(layers))]
        routers = sluice.Linear(device, [model[name] for name in names])

        outputs = []
        for router, layer in zip(routers, layers, strict=True):
            ids, weights = route(router(x))
            outputs.append(layer(x, ids, weights))

        sys.stdout.buffer.write(np.stack(outputs, axis=1).tobytes())
        print(f"the experts took {layers.stats().gpu_bytes} bytes of GPU memory", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
