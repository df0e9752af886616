"""Models, against the packages that define their formats."""

import gc
import os
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy
import sluice
from support import F32, fetch, filled, finish_gguf, integers

Kind = gguf.GGMLQuantizationType
VALUES = {
    "uint8": 255,
    "int8": -128,
    "uint16": 65535,
    "int16": -32768,
    "uint32": 2**32 - 1,
    "int32": -(2**31),
    "uint64": 2**64 - 1,
    "int64": -(2**63),
    "float32": 0.25,
    "float64": 0.1,
    "bool": True,
    "string": "größe",
    "array": [[1, -2], ["a"], [0.5]],
}


def write_gguf(path: Path, kind: Kind, values: np.ndarray) -> Path:
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("w", gguf.quantize(values, kind), raw_dtype=kind)
    finish_gguf(writer)
    return path


def is_open(path: Path) -> bool:
    return str(path) in Path("/proc/self/maps").read_text()


def test_a_split_gguf_of_every_type_matches_the_gguf_package(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "test", split_max_tensors=16)
    # The package still has the size that Q8_1 had with scales in F32.
    for kind in (kind for kind in Kind if kind != Kind.Q8_1):
        shape = (2, 3, 5 * gguf.GGML_QUANT_SIZES[kind][1])
        blocks = np.random.default_rng(kind.value).integers(0, 256, shape, np.uint8)
        writer.add_tensor(kind.name.lower(), blocks, raw_dtype=kind)
    finish_gguf(writer)
    parts = sorted(tmp_path.iterdir())
    expected = [(str(part), it) for part in parts for it in gguf.GGUFReader(part).tensors]
    model = sluice.Model(parts[1])
    assert (model.format, len(model)) == ("gguf", len(Kind) - 1)
    for tensor, (path, other) in zip(model, expected, strict=True):
        assert tensor == model[other.name]
        assert (tensor.type_name, tensor.size) == (other.tensor_type.name, other.n_bytes)
        assert tensor.weight_type == sluice.WeightType.__members__.get(tensor.type_name)
        assert (tensor.path, tensor.offset) == (path, other.data_offset)
        assert tensor.shape == tuple(reversed(other.shape))
        assert tensor.read() == other.data.tobytes()


def test_the_metadata_is_what_the_gguf_package_wrote(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "test")
    for kind, value in VALUES.items():
        getattr(writer, f"add_{kind}")(kind, value)
    writer.add_token_list([b"\0", b"\xff", b"", *(str(token) for token in range(1000))])
    finish_gguf(writer)
    metadata = dict(sluice.Model(tmp_path).metadata)
    tokens = metadata.pop("tokenizer.ggml.tokens")
    assert metadata == {"general.architecture": "test", **VALUES}
    assert metadata["bool"] is True
    assert [token.encode(errors="surrogateescape") for token in tokens[:3]] == [b"\0", b"\xff", b""]
    assert tokens[3:] == [str(token) for token in range(1000)]


def test_safetensors_gives_the_arrays_that_its_package_saved(tmp_path):
    kinds = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
    arrays = {kind: np.abs(integers(2, 3, 5)).astype(kind) for kind in kinds}
    arrays |= {"scalar": np.array(3, "f4"), "empty": np.empty((0, 4), "f4")}
    safetensors.numpy.save_file(arrays, tmp_path / "m.safetensors", {"format": "np"})
    model = sluice.Model(tmp_path)
    assert (model.format, model.metadata) == ("safetensors", {"format": "np"})
    assert len(model) == len(arrays)
    for tensor in model:
        np.testing.assert_array_equal(tensor.numpy(), arrays[tensor.name], strict=True)


def test_bf16_is_widened_and_blocks_are_not_taken_for_values(tmp_path):
    values = integers(2, 32)
    model = sluice.Model(write_gguf(tmp_path / "a.gguf", Kind.BF16, values))
    np.testing.assert_array_equal(model["w"].numpy(), values, strict=True)
    with pytest.raises(sluice.UnsupportedError, match="w is of type Q8_0"):
        sluice.Model(write_gguf(tmp_path / "b.gguf", Kind.Q8_0, values))["w"].numpy()


def test_what_is_missing_or_cut_short_is_named(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", Kind.F32, integers(2, 3))
    model, row = sluice.Model(path), np.empty(3, "f4")
    assert ("w" in model, "v" in model, model[-1].name) == (True, False, "w")
    assert model.metadata.get("absent") is None
    with pytest.raises(KeyError, match=r"m\.gguf has no tensor v"):
        model["v"]
    with pytest.raises(IndexError):
        model[1]
    model["w"].read_into(row, offset=12)
    assert (row == integers(2, 3)[1]).all()
    os.truncate(path, model["w"].offset)
    with pytest.raises(sluice.FileError, match=r"w: .*m\.gguf has been cut short"):
        model["w"].read()
    with pytest.raises(sluice.FileError, match=r"m\.gguf: it is cut off"):
        sluice.Model(path)


def test_a_tensor_is_a_source_that_outlives_its_model(device, tmp_path):
    weights, tokens = integers(4, 8, 16), integers(1, 16)
    path = write_gguf(tmp_path / "m.gguf", Kind.F32, weights)
    x, y = filled(device, tokens), sluice.Buffer(device, 32 * 4)
    copy = sluice.Buffer(device, weights.nbytes)
    with sluice.Model(path) as model:
        tensor = model["w"]
        stream = sluice.Stream(device, model, budget=1 << 20)
        experts = sluice.Experts(device, [tensor], expert_counts=tensor.shape[0], budget=1 << 20)
        uploaded = copy.upload(tensor)
    with pytest.raises(sluice.InvalidStateError):
        copy.upload(tensor)
    del model, tensor
    gc.collect()
    assert is_open(path)
    assert (fetch(copy, uploaded) == weights.ravel()).all()
    expected = weights @ tokens[0]
    point = sluice.matmul(stream[0], x, y, weight_type=F32, rows=32, columns=16, batch=1)
    assert (fetch(y, point) == expected.ravel()).all()
    point = sluice.expert_matmul(experts[0], x, y, ids=[[3]], weight_type=F32, rows=8, columns=16)
    assert (fetch(y, point)[:8] == expected[3]).all()
    device.close()
    gc.collect()
    assert not is_open(path)


def test_a_tensor_is_refused_as_another_type_of_the_same_size(device, tmp_path):
    model = sluice.Model(write_gguf(tmp_path / "m.gguf", Kind.Q4_0, np.ones((1, 256), "f4")))
    x, y = filled(device, np.ones(256, "f4")), sluice.Buffer(device, 4)
    stream, shape = sluice.Stream(device, model), {"rows": 1, "columns": 256, "batch": 1}
    point = sluice.matmul(stream[0], x, y, weight_type=model["w"].weight_type, **shape)
    assert fetch(y, point) == [256]
    with pytest.raises(sluice.InvalidArgumentError, match=r"holds Q4_0 blocks, but .*Q4_K"):
        sluice.matmul(stream[0], x, y, weight_type=sluice.WeightType.Q4_K, **shape)
