"""Write a GGUF model with a real model's shapes and random weights.

Its vocabulary is one token for each byte, so every llama.cpp program runs it.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf_file import GgufFile
from numpy.typing import NDArray
from routing import Floats, Routing, blurring_norms, replay


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    feed_forward: int
    vocabulary: int
    experts: int = 0
    experts_per_token: int = 0
    # The type of most matrices, and that of the few to which Q4_K_M gives more bits.
    types: tuple[Type, Type] = (Type.Q4_K, Type.Q6_K)


def tiny(architecture: str, experts: int = 0, used: int = 0) -> Shape:
    """It has one type, since lavapipe takes many seconds to compile the kernels of each."""
    # Lavapipe computes a whole tile for each expert in use, so those are below Q4_K's block.
    width, inner, kind = (128, 64, Type.Q8_0) if experts else (256, 512, Type.Q4_K)
    return Shape(architecture, 3, width, 4, 2, 64, inner, 512, experts, used, (kind, kind))


SHAPES = {
    "llama-8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, 128, 8),
    "llama-tiny": tiny("llama"),
    "llama-f16-tiny": replace(tiny("llama"), types=(Type.F16, Type.F16)),
    "most-experts-tiny": tiny("qwen3moe", 16, 8),
    "half-experts-tiny": tiny("qwen3moe", 32, 4),
    "many-experts-tiny": tiny("qwen3moe", 64, 2),
    # Every second layer has larger experts, as with Q4_K_M.
    "mixed-experts-tiny": replace(tiny("qwen3moe", 64, 2), types=(Type.Q8_0, Type.F16)),
    # Its experts have biases, which the router's choice also indexes.
    "biased-experts-tiny": tiny("gpt-oss", 64, 2),
    # It has recurrent layers, a shared expert, and gate and up in one tensor.
    "hybrid-tiny": tiny("qwen35moe", 64, 2),
}
# A prime, so that no two rows of a tensor are alike.
POOL_BLOCKS = 100_003
DEVIATION = 0.02
# In the hybrid model every second layer is recurrent, with as many heads as attention has.
ATTENTION_INTERVAL, CONVOLUTION = 2, 4


class Model:
    """Adds random tensors to a file."""

    def __init__(self, shape: Shape) -> None:
        self.file = GgufFile(shape.architecture)
        self.shape = shape
        self.random = np.random.default_rng(0)
        self.pools = {kind: self.blocks(kind) for kind in dict.fromkeys(shape.types)}

    def blocks(self, kind: Type) -> NDArray[np.uint8]:
        """Random blocks, with scales that give a mean near 0 and about the right deviation."""
        if kind == Type.F16:
            return self.random.normal(0, DEVIATION, POOL_BLOCKS).astype(np.float16).view(np.uint8)
        size = gguf.GGML_QUANT_SIZES[kind][1]
        blocks = self.random.integers(0, 256, (POOL_BLOCKS, size), dtype=np.uint8)
        if kind == Type.Q4_K:
            blocks[:, :4] = np.array([8e-5, 6e-4], np.float16).view(np.uint8)
        elif kind == Type.Q8_0:
            blocks[:, :2] = np.array([4e-4], np.float16).view(np.uint8)
        else:
            blocks[:, -2:] = np.array([1.5e-5], np.float16).view(np.uint8)
        return blocks

    def floats(self, name: str, *size: int, mean: float = 0) -> None:
        self.file.add(name, self.random.normal(mean, DEVIATION, size).astype(np.float32))

    def norm(self, name: str, size: int) -> None:
        self.floats(f"{name}.weight", size, mean=1)

    def matrix(self, name: str, *size: int, wide: bool = False) -> None:
        kind, first = self.shape.types[wide], int(self.random.integers(POOL_BLOCKS))
        self.file.add_repeating(f"{name}.weight", kind, size, self.pools[kind], first)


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
    if shape.architecture == "gpt-oss":
        out.add_sliding_window(64)
    if shape.architecture == "qwen35moe":
        out.add_rope_dimension_sections([shape.head_size // 8 * n for n in (2, 1, 1, 0)])
        out.add_full_attention_interval(ATTENTION_INTERVAL)
        out.add_ssm_conv_kernel(CONVOLUTION)
        out.add_ssm_inner_size(shape.heads * shape.head_size)
        out.add_ssm_state_size(shape.head_size)
        out.add_ssm_time_step_rank(shape.heads)
        out.add_ssm_group_count(shape.kv_heads)


def add_vocabulary(out: gguf.GGUFWriter, size: int) -> None:
    kinds = gguf.TokenType
    tokens = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    tokens += [(f"[{number}]", kinds.NORMAL) for number in range(len(tokens), size)]
    out.add_tokenizer_model("llama")
    out.add_token_list([text for text, _ in tokens])
    out.add_token_types([kind for _, kind in tokens])


def add_attention(model: Model, name: str, wide: bool) -> None:
    shape = model.shape
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    gated = shape.architecture == "qwen35moe"
    model.matrix(f"{name}.attn_q", 2 * queries if gated else queries, shape.width)
    model.matrix(f"{name}.attn_k", keys, shape.width)
    model.matrix(f"{name}.attn_v", keys, shape.width, wide=wide)
    model.matrix(f"{name}.attn_output", shape.width, queries)
    if shape.architecture.startswith("qwen"):
        model.norm(f"{name}.attn_q_norm", shape.head_size)
        model.norm(f"{name}.attn_k_norm", shape.head_size)
    if shape.architecture == "gpt-oss":
        model.floats(f"{name}.attn_sinks.weight", shape.heads)
        model.floats(f"{name}.attn_output.bias", shape.width)


def add_recurrence(model: Model, name: str) -> None:
    shape = model.shape
    values, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    model.matrix(f"{name}.attn_qkv", 2 * keys + values, shape.width)
    model.matrix(f"{name}.attn_gate", values, shape.width)
    model.floats(f"{name}.ssm_conv1d.weight", 2 * keys + values, CONVOLUTION, mean=0.25)
    model.floats(f"{name}.ssm_dt.bias", shape.heads)
    model.floats(f"{name}.ssm_a", shape.heads, mean=-0.5)
    model.floats(f"{name}.ssm_alpha.weight", shape.heads, shape.width)
    model.floats(f"{name}.ssm_beta.weight", shape.heads, shape.width)
    model.norm(f"{name}.ssm_norm", shape.head_size)
    model.matrix(f"{name}.ssm_out", shape.width, values)


def add_feed_forward(model: Model, name: str, wide: bool, *stack: int, fused: bool = False) -> None:
    """`name` has braces where the matrix's role goes."""
    width, inner = model.shape.width, model.shape.feed_forward
    if fused:
        model.matrix(name.format("gate_up"), *stack, 2 * inner, width)
    else:
        model.matrix(name.format("gate"), *stack, inner, width)
        model.matrix(name.format("up"), *stack, inner, width)
    model.matrix(name.format("down"), *stack, width, inner, wide=wide)


def add_experts(model: Model, name: str, wide: bool) -> None:
    shape = model.shape
    hybrid = shape.architecture == "qwen35moe"
    add_feed_forward(model, f"{name}.ffn_{{}}_exps", wide, shape.experts, fused=hybrid)
    if hybrid:
        model.floats(f"{name}.ffn_gate_inp_shexp.weight", shape.width)
        add_feed_forward(model, f"{name}.ffn_{{}}_shexp", wide)
    if shape.architecture == "gpt-oss":
        model.floats(f"{name}.ffn_gate_inp.bias", shape.experts)
        model.floats(f"{name}.ffn_gate_exps.bias", shape.experts, shape.feed_forward)
        model.floats(f"{name}.ffn_up_exps.bias", shape.experts, shape.feed_forward)
        model.floats(f"{name}.ffn_down_exps.bias", shape.experts, shape.width)


def add_layer(model: Model, layer: int, replayed: tuple[Floats, Floats] | None) -> None:
    """`replayed` has the weights of the router, and of the norm before it."""
    shape, name, wide = model.shape, f"blk.{layer}", layer % 2 == 1
    model.norm(f"{name}.attn_norm", shape.width)
    if shape.architecture == "qwen35moe" and (layer + 1) % ATTENTION_INTERVAL:
        add_recurrence(model, name)
    else:
        add_attention(model, name, wide)
    after_attention = shape.architecture in ("gpt-oss", "qwen35moe")
    norm = f"{name}.{'post_attention' if after_attention else 'ffn'}_norm"
    if replayed is None:
        model.norm(norm, shape.width)
    else:
        model.file.add(f"{norm}.weight", replayed[1])
    if not shape.experts:
        add_feed_forward(model, f"{name}.ffn_{{}}", wide)
        return
    if replayed is None:
        model.floats(f"{name}.ffn_gate_inp.weight", shape.experts, shape.width)
    else:
        model.file.add(f"{name}.ffn_gate_inp.weight", replayed[0])
    add_experts(model, name, wide)


def routed(shape: Shape, routing: Routing) -> Shape:
    """The shape with as many layers and experts as the routing has."""
    _, layers, used = routing.shape
    return replace(shape, layers=layers, experts=int(routing.max()) + 1, experts_per_token=used)


def write(path: Path, shape: Shape, routing: Routing | None = None) -> None:
    """With `routing`, the model routes the tokens 0, 1, 2 and so on like that, over and over."""
    shape = shape if routing is None else routed(shape, routing)
    model, table = Model(shape), (shape.vocabulary, shape.width)
    add_settings(model.file.settings, shape)
    add_vocabulary(model.file.settings, shape.vocabulary)
    if routing is None:
        replayed = None
        model.matrix("token_embd", *table)
    else:
        routers, embeddings = replay(routing, shape.width, shape.experts)
        replayed = list(zip(routers, blurring_norms(routing, routers, embeddings), strict=True))
        model.file.add_repeating("token_embd.weight", Type.F16, table, embeddings)
    model.matrix("output", *table, wide=True)
    model.norm("output_norm", shape.width)
    for layer in range(shape.layers):
        add_layer(model, layer, None if replayed is None else replayed[layer])
    model.file.write(path)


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
