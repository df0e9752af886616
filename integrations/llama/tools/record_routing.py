"""Record which experts a Granite model chooses, and how well they can be foreseen a layer early.

The model reads the openings of some of the project's files, one after another, in one batch.
"""

import argparse
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from convert_model import WEIGHTS, tensors
from hub import Repository
from numpy.typing import NDArray
from routing import Floats, Routing

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
PROJECT = Path(__file__).resolve().parents[3]
TEXTS = [
    "README.md",
    "src/calibrate.rs",
    "LICENSE-APACHE",
    "integrations/llama/tools/hub.py",
    "scripts/bench.sh",
]
# How Granite splits ASCII text before merging: as GPT-2 does, but with each digit on its own.
WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[A-Za-z]+|\d| ?[^\sA-Za-z\d]+|\s+(?!\S)|\s+")
CACHED_SHARE = 0.25


def tokenize(text: str, model: dict[str, Any]) -> Iterator[int]:
    """Byte-pair encoding. Characters outside ASCII are dropped."""
    merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    ranks = {tuple(merge): rank for rank, merge in enumerate(merges)}
    for word in WORD.findall(text.encode("ascii", "ignore").decode()):
        # The vocabulary spells spaces and control characters 256 code points higher.
        parts = [letter if letter > " " else chr(256 + ord(letter)) for letter in word]
        while pairs := [(ranks[p], i) for i, p in enumerate(pairwise(parts)) if p in ranks]:
            i = min(pairs)[1]
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
        yield from (model["vocab"][part] for part in parts)


def softmax(scores: Floats) -> Floats:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares: Floats = powers / powers.sum(axis=-1, keepdims=True)
    return shares


class Granite:
    def __init__(self, source: Repository) -> None:
        self.config = config = json.loads(source.whole("config.json").read_bytes())
        source.whole(WEIGHTS)
        self.layers: int = config["num_hidden_layers"]
        stored = tensors(source, self.layers, config["vocab_size"])
        self.weights = {name: values.astype(np.float16) for name, values in stored}

    def weight(self, name: str, layer: int | None = None) -> Floats:
        prefix = "model" if layer is None else f"model.layers.{layer}"
        return self.weights[f"{prefix}.{name}.weight"].astype(np.float32)

    def norm(self, x: Floats, name: str, layer: int | None = None) -> Floats:
        size = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + self.config["rms_norm_eps"])
        normed: Floats = x / size * self.weight(name, layer)
        return normed

    def rotate(self, x: Floats) -> Floats:
        _, tokens, width = x.shape
        speeds = self.config["rope_theta"] ** (-np.arange(0, width, 2) / width)
        angles = np.outer(np.arange(tokens), speeds)
        cos, sin, (a, b) = np.cos(angles), np.sin(angles), np.split(x, 2, axis=-1)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1, dtype=np.float32)

    def attention(self, x: Floats, layer: int) -> Floats:
        tokens, width = x.shape
        heads = self.config["num_attention_heads"]

        def project(name: str) -> Floats:
            y = x @ self.weight(f"self_attn.{name}_proj", layer).T
            y = y.reshape(tokens, -1, width // heads).swapaxes(0, 1)
            return np.repeat(y, heads // len(y), axis=0)

        queries = self.rotate(project("q")) * self.config["attention_multiplier"]
        mask = np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
        by_head = zip(queries, self.rotate(project("k")), project("v"), strict=True)
        mixed = np.hstack([softmax(q @ k.T + mask) @ v for q, k, v in by_head])
        return mixed @ self.weight("self_attn.o_proj", layer).T

    def route(self, x: Floats, layer: int) -> tuple[Routing, Floats]:
        """Each token's experts, best first, and their weights."""
        scores = x @ self.weight("block_sparse_moe.router.layer", layer).T
        choices = np.argsort(-scores)[:, : self.config["num_experts_per_tok"]]
        return choices, softmax(np.take_along_axis(scores, choices, axis=1))

    def experts(self, x: Floats, layer: int, choices: Routing, shares: Floats) -> Floats:
        inputs = self.weight("block_sparse_moe.input_linear", layer)
        outputs = self.weight("block_sparse_moe.output_linear", layer)
        y = np.zeros_like(x)
        for expert in range(len(inputs)):
            tokens, ranks = np.nonzero(choices == expert)
            gate, up = np.split(x[tokens] @ inputs[expert].T, 2, axis=1)
            hidden = gate * (1 + np.tanh(gate / 2)) / 2 * up
            y[tokens] += shares[tokens, ranks, None] * (hidden @ outputs[expert].T)
        return y

    def read(self, tokens: list[int]) -> tuple[float, Routing, dict[str, Routing]]:
        """The perplexity, the routing, and two guesses at the routing after the first layer."""
        config, embeddings = self.config, self.weight("embed_tokens")
        x = embeddings[tokens] * config["embedding_multiplier"]
        routing = []
        guesses: dict[str, list[Routing]] = {"this layer's norm": [], "the next layer's norm": []}
        for layer in range(self.layers):
            normed = self.norm(x, "input_layernorm", layer)
            x += config["residual_multiplier"] * self.attention(normed, layer)
            if layer + 1 < self.layers:
                for ahead, guess in enumerate(guesses.values()):
                    normed = self.norm(x, "post_attention_layernorm", layer + ahead)
                    guess.append(self.route(normed, layer + 1)[0])
            normed = self.norm(x, "post_attention_layernorm", layer)
            choices, shares = self.route(normed, layer)
            routing.append(choices)
            x += config["residual_multiplier"] * self.experts(normed, layer, choices, shares)
        chances = softmax(self.norm(x, "norm") @ embeddings.T / config["logits_scaling"])
        perplexity = np.exp(-np.log(chances[np.arange(len(tokens) - 1), tokens[1:]]).mean())
        stacked = {name: np.stack(guess, axis=1) for name, guess in guesses.items()}
        return float(perplexity), np.stack(routing, axis=1), stacked


def absences(routing: Routing, experts: int) -> NDArray[np.bool_]:
    """By token, layer and expert: whether the cache lacks it when the layer is reached.

    The cache keeps the experts with the highest moving average of use.
    """
    tokens, layers, _ = routing.shape
    absent = np.ones((tokens, layers * experts), np.bool_)
    use = np.zeros((layers, experts))
    for token in range(1, tokens):
        use *= 0.9
        use[np.arange(layers)[:, None], routing[token - 1]] += 1
        absent[token, np.argsort(-use, axis=None)[: int(CACHED_SHARE * use.size)]] = False
    return absent.reshape(tokens, layers, experts)


def report(routing: Routing, guess: Routing, counted: NDArray[np.bool_]) -> str:
    right = (guess[..., None] == routing[..., None, :]).any(axis=-1)
    guessed = np.take_along_axis(counted, guess, axis=-1)
    needed = np.take_along_axis(counted, routing, axis=-1)
    by_rank = (right & guessed).sum(axis=(0, 1)) / guessed.sum(axis=(0, 1))
    found = (right & guessed).sum()
    return (
        f"{needed.sum(axis=-1).mean():.1f} a layer, recall {found / needed.sum():.1%}, "
        f"precision {found / guessed.sum():.1%}, by rank "
        + " ".join(f"{precision:.0%}" for precision in by_rank)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a .npy file: experts by token, layer and choice")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the downloads")
    parser.add_argument("--tokens", type=int, default=300, help="how many to read of each text")
    options = parser.parse_args()
    source = Repository(MODEL, options.cache)
    tokenizer = json.loads(source.whole("tokenizer.json").read_bytes())["model"]
    texts = (list(tokenize((PROJECT / name).read_text(), tokenizer)) for name in TEXTS)
    tokens = [token for text in texts for token in text[: options.tokens]]
    model = Granite(source)
    perplexity, routing, guesses = model.read(tokens)
    np.save(options.path, routing.astype(np.int32))
    print(f"{len(tokens)} tokens, perplexity {perplexity:.1f}")
    absent = absences(routing, model.config["num_local_experts"])[:, 1:]
    for name, guess in guesses.items():
        print(f"The next layer's router, applied a layer early after {name}:")
        print("  all experts:", report(routing[:, 1:], guess, np.ones_like(absent)))
        print(f"  absent from a {CACHED_SHARE:.0%} cache:", report(routing[:, 1:], guess, absent))


if __name__ == "__main__":
    main()
