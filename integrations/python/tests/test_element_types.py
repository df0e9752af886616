import array
import ctypes
import random

import numpy as np
import pytest
import sluice
from sluice._elements import Contents
from support import F32, fetch, filled, integers

F16, BF16, Q8_0 = sluice.WeightType.F16, sluice.WeightType.BF16, sluice.WeightType.Q8_0
W, X = integers(2, 32), integers(1, 32)
BF16_BITS = (W.view(np.uint32) >> 16).astype(np.uint16)


def blocks(scale):
    result = np.empty(2, [("scale", scale), ("values", "i1", 32)])
    result["scale"], result["values"] = 1, W
    return result


def in_buffer(device, w, x, y, **shape):
    buffer = sluice.Buffer(device, 1024)
    return sluice.matmul(buffer, x, y, batch=1, after=buffer.upload(w), **shape)


def in_stream(device, w, x, y, **shape):
    return sluice.matmul(sluice.Stream(device, [b"a", w])[1], x, y, batch=1, **shape)


def in_experts(device, w, x, y, **shape):
    experts = sluice.Experts(device, [b"a", w], expert_counts=1)
    return sluice.expert_matmul(experts[1], x, y, ids=[[0]], **shape)


@pytest.fixture(params=[in_buffer, in_stream, in_experts])
def multiply(request, device):
    def run(w=W, weight_type=F32, x=X):
        x_buffer, y = sluice.Buffer(device, 1024), sluice.Buffer(device, 8)
        x_buffer.upload(x).wait()
        request.param(device, w, x_buffer, y, weight_type=weight_type, rows=2, columns=32).wait()
        return y

    return run


@pytest.mark.parametrize(
    ("x", "name"),
    [
        (X.astype(np.float64), "float64"),
        (X.astype(np.float16), "float16"),
        (X.astype(np.int32), "int32"),
        (X.astype(np.int8), "int8"),
        (X.astype(np.complex64), "complex64"),
        (X.astype(">f4"), "big-endian float32"),
        (X.astype("datetime64[s]"), "datetime64"),
        (array.array("d", X[0]), "float64"),
        ((ctypes.c_int32 * 32)(), "int32"),
    ],
)
def test_an_x_of_another_type_is_refused(multiply, x, name):
    with pytest.raises(sluice.InvalidArgumentError, match=f"x holds {name}.*float32"):
        multiply(x=x)


@pytest.mark.parametrize(
    ("w", "weight_type", "name"),
    [
        (W.astype(np.float16), BF16, "float16"),
        (W.astype(">f2"), F16, "big-endian float16"),
        (W.astype(np.int16), F16, "int16"),
        (W.astype(np.int32), F32, "int32"),
        (W.astype(np.float64), F32, "float64"),
        (W.ravel()[:17], Q8_0, "float32"),
        (blocks(">f2"), Q8_0, "big-endian float16"),
    ],
)
def test_weights_of_another_type_are_refused(multiply, w, weight_type, name):
    with pytest.raises(sluice.InvalidArgumentError, match=f"holds {name}.*{weight_type.name}"):
        multiply(w, weight_type)


@pytest.mark.parametrize(
    ("w", "weight_type", "x"),
    [
        (W.tobytes(), F32, X.view(np.uint8)),
        (W.view("V4"), F32, array.array("f", X[0])),
        (W.astype(np.float16), F16, (ctypes.c_float * 32)(*X[0])),
        (W.astype(np.float16).view(np.uint16), F16, X.view([("a", "f4"), ("b", "f4")])),
        (BF16_BITS, BF16, X),
        (BF16_BITS.view(np.int16), BF16, X),
        (blocks("<f2"), Q8_0, X),
        (blocks("<f2").view(np.int8), Q8_0, X),
    ],
)
def test_the_right_type_its_bits_and_plain_bytes_are_taken(multiply, w, weight_type, x):
    assert np.array_equal(fetch(multiply(w, weight_type, x)), W @ X[0])


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32", ">f4"])
def test_a_target_of_another_type_is_refused_and_untouched(device, multiply, dtype):
    for buffer in (multiply(), filled(device, X)):
        target = np.ones(1, dtype)
        with pytest.raises(sluice.InvalidArgumentError, match=r"target holds .* float32"):
            buffer.download(target)
        assert target[0] == 1


def test_a_refused_target_is_not_held(device):
    target = array.array("d", [1])
    with pytest.raises(sluice.InvalidArgumentError) as refusal:
        filled(device, X).download(target)
    target.append(2)
    assert "float64" in str(refusal.value)


def test_only_the_range_in_use_counts_and_the_last_call_decides(device):
    buffer = filled(device, np.ones(64, np.float64))
    shape = {"weight_type": F16, "rows": 2, "columns": 32, "batch": 1}
    places = {"weights_offset": 8, "x_offset": 136, "y_offset": 264}
    point = buffer.upload(X, offset=136, after=buffer.upload(W.astype(np.float16), offset=8))
    with pytest.raises(sluice.InvalidArgumentError):
        buffer.upload(np.ones(99, np.int64), offset=136)
    point = sluice.matmul(buffer, buffer, buffer, **shape, **places, after=point)
    y, rest = np.empty(2, np.float32), np.empty(30, np.float64)
    buffer.download(rest, offset=272, after=buffer.download(y, offset=264, after=point)).wait()
    assert np.array_equal(y, W @ X[0])
    assert (rest == 1).all()
    buffer.upload(np.ones(1, np.int8), offset=263).wait()
    with pytest.raises(sluice.InvalidArgumentError, match="x holds int8"):
        sluice.matmul(buffer, buffer, buffer, **shape, **places)


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "i8", ">u8"])
def test_ids_of_any_integer_type_are_converted(device, dtype):
    w, y = integers(3, 2, 32), sluice.Buffer(device, 16)
    experts, ids = sluice.Experts(device, [w], expert_counts=3), np.array([[2, 1]], dtype)
    shape = {"weight_type": F32, "rows": 2, "columns": 32}
    done = sluice.expert_matmul(experts[0], filled(device, X), y, ids=ids, **shape)
    assert np.array_equal(fetch(y, done), (w[[2, 1]] @ X[0]).ravel())
    for wrong in (bool, float):
        with pytest.raises(TypeError, match=f"ids.*{wrong.__name__}"):
            sluice.expert_matmul(experts[0], filled(device, X), y, ids=ids.astype(wrong), **shape)


def test_ranges_agree_with_a_type_for_each_byte():
    draw, contents, model = random.Random(1), Contents(), [None] * 40
    for _ in range(5000):
        start, size, kind = draw.randrange(30), draw.randrange(10), draw.choice([None, "a", "b"])
        assert set(contents.types(start, size)) == set(model[start : start + size]) - {None}
        contents.record(start, size, kind)
        model[start : start + size] = [kind] * size
