import numpy as np
import pytest
import sluice
from support import F32, fetch, filled, integers


def test_weights_in_a_buffer_with_offsets(device):
    w, x = integers(1 + 5, 8), integers(2 + 3, 8)
    y = filled(device, np.zeros(1 + 15, np.float32))
    shape = {"weight_type": F32, "rows": 5, "columns": 8, "batch": 3}
    offsets = {"weights_offset": 32, "x_offset": 64, "y_offset": 4}
    done = sluice.matmul(filled(device, w), filled(device, x), y, **shape, **offsets)
    assert fetch(y, done).tolist() == [0, *(x[2:] @ w[1:].T).ravel()]


def test_row_sizes_let_a_weight_exceed_the_budget(device):
    w, x = integers(2048, 128), integers(2, 128)
    with pytest.raises(sluice.InvalidArgumentError, match="budget"):
        sluice.Stream(device, [w], budget=w.nbytes // 4)
    stream = sluice.Stream(device, [w], budget=w.nbytes // 4, row_sizes=[F32.row_size(128)])
    y = sluice.Buffer(device, 2 * 2048 * 4)
    done = sluice.matmul(
        stream[-1], filled(device, x), y, weight_type=F32, rows=2048, columns=128, batch=2
    )
    assert np.array_equal(fetch(y, done), (x @ w.T).ravel())


def test_quantised_weights(device):
    w, x, kind = integers(6, 32), integers(2, 32), sluice.WeightType.Q8_0
    blocks = np.empty(6, [("scale", "f2"), ("values", "i1", 32)])
    blocks["scale"], blocks["values"] = 0.5, w
    assert kind.row_size(32) == blocks.itemsize
    stream, y = sluice.Stream(device, [blocks]), sluice.Buffer(device, 48)
    done = sluice.matmul(
        stream[0], filled(device, x), y, weight_type=kind, rows=6, columns=32, batch=2
    )
    assert np.array_equal(fetch(y, done), (x @ w.T / 2).ravel())


def test_resident_says_whether_weights_are_sent_again(device):
    weights = integers(4, 32, 32)
    assert sluice.Stream(device, weights, budget=1 << 20).info().bytes_per_pass == 0
    stream = sluice.Stream(device, weights, budget=1 << 20, resident=False, wrap=False)
    assert stream.info().bytes_per_pass == weights.nbytes


def test_bad_streams_and_operands_are_refused(device):
    weights, shape = integers(2, 4, 4), {"weight_type": F32, "rows": 4, "columns": 4, "batch": 1}
    for settings in ({"budget": 0}, {"budget": -1}, {"row_sizes": [16]}):
        with pytest.raises(sluice.InvalidArgumentError, match=next(iter(settings))):
            sluice.Stream(device, weights, **settings)
    stream, x, y = (
        sluice.Stream(device, weights),
        sluice.Buffer(device, 16),
        sluice.Buffer(device, 16),
    )
    with pytest.raises(IndexError):
        stream[2]
    for wrong in ({"rows": 2**64 + 4}, {"batch": 2**62}, {"rows": 5}, {"weights_offset": 4}):
        with pytest.raises(sluice.InvalidArgumentError):
            sluice.matmul(stream[0], x, y, **shape | wrong)
    with pytest.raises(TypeError, match="stream"):
        sluice.matmul(sluice.Experts(device, [weights], expert_counts=2)[0], x, y, **shape)
    with sluice.Device() as other, pytest.raises(sluice.InvalidArgumentError, match="devices"):
        sluice.matmul(stream[0], x, sluice.Buffer(other, 16), **shape)


def test_experts_up_and_down(device):
    up, down, x = integers(8, 16, 32), integers(8, 32, 16), integers(3, 32)
    ids = np.array([[0, 7, 2], [5, 2, 7]]).T
    experts = sluice.Experts(device, [up, down], expert_counts=8)
    hidden, y = sluice.Buffer(device, 6 * 16 * 4), sluice.Buffer(device, 6 * 32 * 4)
    done = sluice.expert_matmul(
        experts[0], filled(device, x), hidden, ids=ids, weight_type=F32, rows=16, columns=32
    )
    done = sluice.expert_matmul(
        experts[1],
        hidden,
        y,
        ids=ids.tolist(),
        weight_type=F32,
        rows=32,
        columns=16,
        x_per_expert=True,
        after=done,
    )
    expected = np.einsum("tcrh,tchk,tk->tcr", down[ids], up[ids], x)
    assert np.array_equal(fetch(y, done), expected.ravel())
    assert experts.stats().misses == 8


@pytest.mark.parametrize(
    "ids", [[[2]], [[-1]], [[2**32]], np.array([[2**32]]), [[0], [0, 1]], [[0.5]], [0]]
)
def test_bad_ids_are_refused(device, ids):
    experts = sluice.Experts(device, [integers(2, 4, 4)], expert_counts=2)
    x, y = sluice.Buffer(device, 256), sluice.Buffer(device, 256)
    with pytest.raises((sluice.InvalidArgumentError, TypeError), match=r"ids|names expert"):
        sluice.expert_matmul(experts[0], x, y, ids=ids, weight_type=F32, rows=4, columns=4)
