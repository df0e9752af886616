"""Convert a Llama or a Granite expert model from Hugging Face to GGUF, or only a sample of it."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf_file import GgufFile
from hub import Repository
from numpy.typing import NDArray

Floats = NDArray[np.float32]
WEIGHTS = "model.safetensors"
# For each type of model, llama.cpp's names for its architecture and for its way of splitting text.
TYPES = {
    "llama": (gguf.MODEL_ARCH.LLAMA, "smollm"),
    "granitemoe": (gguf.MODEL_ARCH.GRANITE_MOE, "refact"),
}
SAMPLE_VOCABULARY = 512


def tensors(source: Repository, layers: int, vocabulary: int) -> Iterator[tuple[str, Floats]]:
    """Reads the first layers, and the first rows of the tables that have one for each token."""
    length = int.from_bytes(source.part(WEIGHTS, 0, 8), "little")
    header = json.loads(source.part(WEIGHTS, 8, length))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        layer, shape = re.search(r"layers\.(\d+)", name), entry["shape"]
        if layer and int(layer[1]) >= layers:
            continue
        if not layer and len(shape) == 2:
            shape[0] = vocabulary
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{name} is {entry['dtype']}, and only BF16 is read")
        start = 8 + length + entry["data_offsets"][0]
        halves = np.frombuffer(source.part(WEIGHTS, start, 2 * int(np.prod(shape))), np.uint16)
        # NumPy has no BF16, which is the upper half of an F32.
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(shape)


def interleaved(matrix: Floats, heads: int) -> Floats:
    """llama.cpp rotates neighbouring rows of a head, where Hugging Face pairs its two halves."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def renamed(name: str, values: Floats, config: dict[str, Any]) -> dict[str, Floats]:
    """The tensor as llama.cpp wants it, which may be in two parts."""
    kind = name.split(".")[-2]
    if kind == "input_linear":
        layer, (gate, up) = name.split(".")[2], np.split(values, 2, axis=1)
        return {f"blk.{layer}.ffn_gate_exps.weight": gate, f"blk.{layer}.ffn_up_exps.weight": up}
    names = gguf.get_tensor_name_map(TYPES[config["model_type"]][0], config["num_hidden_layers"])
    new_name = names.get_name(name, try_suffixes=[".weight"])
    if new_name is None:
        raise SystemExit(f"{name} has no name in llama.cpp")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    return {new_name: interleaved(values, heads[kind]) if kind in heads else values}


def add_settings(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_vocab_size(config["vocab_size"])
    if config["model_type"] == "granitemoe":
        out.add_expert_count(config["num_local_experts"])
        out.add_expert_used_count(config["num_experts_per_tok"])
        out.add_attention_scale(config["attention_multiplier"])
        out.add_embedding_scale(config["embedding_multiplier"])
        out.add_residual_scale(config["residual_multiplier"])
        out.add_logit_scale(config["logits_scaling"])


def add_vocabulary(out: gguf.GGUFWriter, source: Repository, splitting: str) -> None:
    tokenizer = json.loads(source.whole("tokenizer.json").read_bytes())
    added = tokenizer["added_tokens"]
    numbers = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in added if token["special"]}
    kinds = gguf.TokenType
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre(splitting)
    out.add_token_list(tokens)
    out.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in tokens])
    folder = source.whole("tokenizer_config.json").parent
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out, quiet=True)


def convert(source: Repository, path: Path, layers: int | None = None) -> None:
    """With `layers`, only those and a few tokens are fetched, and the model takes no text."""
    config = json.loads(source.whole("config.json").read_bytes())
    if config["model_type"] not in TYPES:
        raise SystemExit(f"{source.name} is a {config['model_type']}, which is not converted")
    architecture, splitting = TYPES[config["model_type"]]
    file = GgufFile(gguf.MODEL_ARCH_NAMES[architecture])
    if layers:
        config.update(num_hidden_layers=layers, vocab_size=SAMPLE_VOCABULARY)
        file.settings.add_tokenizer_model("none")
    else:
        source.whole(WEIGHTS)
        add_vocabulary(file.settings, source, splitting)
    add_settings(file.settings, config)
    for stored in tensors(source, config["num_hidden_layers"], config["vocab_size"]):
        for name, values in renamed(*stored, config).items():
            exact = values.ndim == 1 or "gate_inp" in name
            file.add(name, values if exact else values.astype(np.float16))
    file.write(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on Hugging Face")
    parser.add_argument("path", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the downloads")
    parser.add_argument("--layers", type=int, help="take a sample of this many layers")
    options = parser.parse_args()
    convert(Repository(options.model, options.cache), options.path, options.layers)


if __name__ == "__main__":
    main()
