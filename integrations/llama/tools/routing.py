"""Make a model with random weights choose its experts as a real one does.

Routing is an array of expert numbers, by token, layer and choice.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Routing = NDArray[np.integer]
Floats = NDArray[np.float32]

# With these, an LRU cache of 10, 25 and 50% of the experts hits as often as it does on a recording
# of Kimi-Linear-48B: 52, 73 and 90% of the time.
POPULARITY, TOPIC, TOPIC_PERSISTENCE = 1.07, 1.3, 0.8
# The share of a layer's choices that its router names when it is applied one layer early. This is
# Granite 3.1 1B's, among the experts that a cache lacks, as record_routing.py measures it.
FORESEEN = 0.855


def load(path: Path | None) -> Routing:
    """The routing in a .npy file, or without one a generated routing."""
    choices: Routing = np.load(path) if path else generate()
    if choices.ndim != 3 or choices.dtype.kind not in "iu":
        sys.exit(f"{path} has no expert numbers by token, layer and choice")
    return choices


def generate(tokens: int = 300, layers: int = 26, experts: int = 256, used: int = 8) -> Routing:
    """An expert's score has a fixed part, a part that drifts with the topic, and noise."""
    random = np.random.default_rng(0)
    popularity, topic = random.normal(size=(2, layers, experts))
    choices = []
    for _ in range(tokens):
        change, noise = random.normal(size=(2, layers, experts))
        topic = TOPIC_PERSISTENCE * topic + (1 - TOPIC_PERSISTENCE**2) ** 0.5 * change
        choices.append(np.argsort(POPULARITY * popularity + TOPIC * topic + noise)[:, -used:])
    return np.array(choices)


def inputs_for(router: Floats, choices: Routing) -> Floats:
    """For each token, a unit vector for which the router's highest scores are the choices."""
    experts = len(router)
    wanted = np.full((len(choices), experts), -1, np.float32)
    np.put_along_axis(wanted, choices.astype(int), 1, axis=1)
    # The extra column shifts all scores alike, so it finds the threshold between in and out.
    basis = np.c_[router, np.full(experts, experts**-0.5, np.float32)]
    x = step = np.zeros((len(choices), basis.shape[1]), np.float32)
    for _ in range(300):
        margins = wanted * (x @ basis.T)
        if margins.min() > 0.5:
            break
        step = 0.95 * step + (wanted * np.maximum(0, 1 - margins)) @ basis
        x = x + step
    unit: Floats = x[:, :-1] / np.linalg.norm(x[:, :-1], axis=1, keepdims=True)
    return unit


def replay(routing: Routing, width: int, experts: int) -> tuple[Floats, NDArray[np.float16]]:
    """Routers, and the embeddings of tokens that they route as asked.

    Each layer reads its own part of the embedding, which is so large that the layers before it
    hardly change it.
    """
    tokens, layers, _ = routing.shape
    part = width // layers
    # The columns are orthogonal to each other, and to a shift of all scores.
    columns = np.c_[np.ones(experts), np.random.default_rng(0).normal(size=(experts, part))]
    router = np.linalg.qr(columns)[0][:, 1:].astype(np.float32)
    routers = np.zeros((layers, experts, width), np.float32)
    embeddings = np.zeros((tokens, width), np.float16)
    for layer in range(layers):
        own = slice(layer * part, layer * part + router.shape[1])
        routers[layer, :, own] = router
        embeddings[:, own] = 8000 * inputs_for(router, routing[:, layer])
    return routers, embeddings


def blurring_norms(routing: Routing, routers: Floats, embeddings: NDArray[np.float16]) -> Floats:
    """For each layer, weights for the norm before its router that blur the next layer's part.

    Without them, applying a router one layer early would foretell every choice.
    """
    _, layers, used = routing.shape
    norms = np.ones((layers, routers.shape[2]), np.float32)
    random = np.random.default_rng(0)
    for layer in range(1, layers):
        own = routers[layer].any(axis=0)
        noise, x = random.normal(size=own.sum()), embeddings[:, own].astype(np.float32)
        low, high = 0.0, 4.0
        for _ in range(12):
            blur = (low + high) / 2
            norms[layer - 1, own] = 1 + blur * noise
            best = np.argsort((x * norms[layer - 1, own]) @ routers[layer][:, own].T)[:, -used:]
            foreseen = (best[:, :, None] == routing[:, layer, None, :]).any(axis=2).mean()
            low, high = (blur, high) if foreseen > FORESEEN else (low, blur)
    return norms
