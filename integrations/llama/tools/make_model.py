"""Write a GGUF model with a real model's shapes and random weights.

Its vocabulary is one token for each byte, so every llama.cpp program runs it.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    feed_forward: int
    vocabulary: int
    experts: int = 0
    experts_per_token: int = 0


SHAPES = {
    "llama-8b": Shape(32, 4096, 32, 8, 128, 14336, 128256),
    "qwen3-30b-a3b": Shape(48, 2048, 32, 4, 128, 768, 151936, 128, 8),
    "llama-tiny": Shape(3, 256, 4, 2, 64, 512, 512),
    "few-experts-tiny": Shape(3, 256, 4, 2, 64, 256, 512, 4, 3),
    "half-experts-tiny": Shape(3, 256, 4, 2, 64, 256, 512, 32, 4),
    "many-experts-tiny": Shape(3, 256, 4, 2, 64, 256, 512, 64, 2),
}
# A prime, so that no two rows of a tensor are alike.
POOL_BLOCKS = 100_003
DEVIATION = 0.02


class Weights:
    """Adds random tensors to a file."""

    def __init__(self, out: gguf.GGUFWriter, *, quantised: bool) -> None:
        self.out = out
        self.quantised = quantised
        self.random = np.random.default_rng(0)
        self.pools = {kind: self.blocks(kind) for kind in (Type.Q4_K, Type.Q6_K)}

    def blocks(self, kind: Type) -> NDArray[np.uint8]:
        """Random blocks, with scales that give a mean near 0 and about the right deviation."""
        size = gguf.GGML_QUANT_SIZES[kind][1]
        blocks = self.random.integers(0, 256, (POOL_BLOCKS, size), dtype=np.uint8)
        if kind == Type.Q4_K:
            blocks[:, :4] = np.array([8e-5, 6e-4], np.float16).view(np.uint8)
        else:
            blocks[:, -2:] = np.array([1.5e-5], np.float16).view(np.uint8)
        return blocks

    def floats(self, name: str, mean: float, kind: type[np.floating[Any]], *shape: int) -> None:
        values = self.random.normal(mean, DEVIATION, shape)
        self.out.add_tensor(f"{name}.weight", values.astype(kind))

    def norm(self, name: str, size: int) -> None:
        self.floats(name, 1, np.float32, size)

    def matrix(self, name: str, kind: Type, *shape: int) -> None:
        if not self.quantised:
            self.floats(name, 0, np.float16, *shape)
            return
        pool = np.roll(self.pools[kind], self.random.integers(POOL_BLOCKS), axis=0)
        blocks = np.resize(pool, (int(np.prod(shape)) // gguf.QK_K, pool.shape[1]))
        self.out.add_tensor(f"{name}.weight", blocks.reshape(*shape[:-1], -1), raw_dtype=kind)


def add_settings(out: gguf.GGUFWriter, shape: Shape) -> None:
    out.add_block_count(shape.layers)
    out.add_context_length(8192)
    out.add_embedding_length(shape.width)
    out.add_feed_forward_length(shape.feed_forward)
    out.add_head_count(shape.heads)
    out.add_head_count_kv(shape.kv_heads)
    out.add_key_length(shape.head_size)
    out.add_value_length(shape.head_size)
    out.add_rope_dimension_count(shape.head_size)
    out.add_layer_norm_rms_eps(1e-5)
    if shape.experts:
        out.add_expert_count(shape.experts)
        out.add_expert_used_count(shape.experts_per_token)
        out.add_expert_feed_forward_length(shape.feed_forward)


def add_vocabulary(out: gguf.GGUFWriter, size: int) -> None:
    kinds = gguf.TokenType
    tokens = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    tokens += [(f"[{number}]", kinds.NORMAL) for number in range(len(tokens), size)]
    out.add_tokenizer_model("llama")
    out.add_token_list([text for text, _ in tokens])
    out.add_token_types([kind for _, kind in tokens])


def add_layer(weights: Weights, shape: Shape, layer: int) -> None:
    name, width, inner = f"blk.{layer}", shape.width, shape.feed_forward
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    # Q4_K_M keeps half of these at six bits.
    wide = Type.Q6_K if layer % 2 else Type.Q4_K
    weights.norm(f"{name}.attn_norm", width)
    weights.matrix(f"{name}.attn_q", Type.Q4_K, queries, width)
    weights.matrix(f"{name}.attn_k", Type.Q4_K, keys, width)
    weights.matrix(f"{name}.attn_v", wide, keys, width)
    weights.matrix(f"{name}.attn_output", Type.Q4_K, width, queries)
    weights.norm(f"{name}.ffn_norm", width)
    stack, suffix = ([shape.experts], "_exps") if shape.experts else ([], "")
    if shape.experts:
        weights.norm(f"{name}.attn_q_norm", shape.head_size)
        weights.norm(f"{name}.attn_k_norm", shape.head_size)
        weights.floats(f"{name}.ffn_gate_inp", 0, np.float32, shape.experts, width)
    weights.matrix(f"{name}.ffn_gate{suffix}", Type.Q4_K, *stack, inner, width)
    weights.matrix(f"{name}.ffn_up{suffix}", Type.Q4_K, *stack, inner, width)
    weights.matrix(f"{name}.ffn_down{suffix}", wide, *stack, width, inner)


def finish(out: gguf.GGUFWriter) -> None:
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def write(path: Path, shape: Shape, *, quantised: bool = True) -> None:
    out = gguf.GGUFWriter(path, "qwen3moe" if shape.experts else "llama")
    add_settings(out, shape)
    add_vocabulary(out, shape.vocabulary)
    weights = Weights(out, quantised=quantised)
    weights.matrix("token_embd", Type.Q4_K, shape.vocabulary, shape.width)
    weights.matrix("output", Type.Q6_K, shape.vocabulary, shape.width)
    weights.norm("output_norm", shape.width)
    for layer in range(shape.layers):
        add_layer(weights, shape, layer)
    finish(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int)
    options = parser.parse_args()
    shape = SHAPES[options.shape]
    write(options.path, replace(shape, layers=options.layers or shape.layers))


if __name__ == "__main__":
    main()
