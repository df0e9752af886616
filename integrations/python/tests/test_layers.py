"""Layers that take and give arrays."""

import gc
import weakref

import gguf
import numpy as np
import pytest
import sluice
from sluice import FeedForwardTensors, InvalidArgumentError
from support import assert_close, eighths, feed_forward, fetch, filled, finish_gguf, stall

EXPERTS, WIDTH, HIDDEN = 6, 64, 32
GATE, UP = (eighths(EXPERTS, HIDDEN, WIDTH, seed=seed) for seed in (1, 2))
DOWN, W = eighths(EXPERTS, WIDTH, HIDDEN), eighths(1024, WIDTH)
TENSORS = FeedForwardTensors(gate=GATE, up=UP, down=DOWN)
X, IDS, WEIGHTS = eighths(3, WIDTH), np.array([[0, 5], [2, 2], [4, 1]]), eighths(3, 2) + 1
Y = feed_forward(X, IDS, WEIGHTS, GATE, UP, DOWN)
DOWN_NAME = r"blk\.0\.ffn_down_exps\.weight"


@pytest.fixture(scope="module")
def device():
    """One for all, so that each kernel is compiled once."""
    with sluice.Device() as device:
        yield device


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    writer = gguf.GGUFWriter(tmp_path_factory.mktemp("layers") / "m.gguf", "test")
    writer.add_block_count(2)
    for part, values in {"gate": GATE, "up": UP, "down": DOWN}.items():
        writer.add_tensor(f"blk.0.ffn_{part}_exps.weight", values)
        writer.add_tensor(f"blk.1.ffn_{part}.weight", values[3])
    kind = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("quantised", gguf.quantize(W, kind), raw_dtype=kind)
    writer.add_tensor("doubles", W.astype(np.float64))
    finish_gguf(writer)
    return sluice.Model(writer.path)


@pytest.mark.parametrize(
    "x",
    [X, X[0], X.reshape(3, 1, WIDTH), X[:0], np.asfortranarray(X), X[::-1], X.astype(">f2")],
    ids=["rows", "one row", "nested", "empty", "Fortran", "reversed", "big-endian halves"],
)
def test_a_matrix_takes_x_in_any_layout(device, x):
    (layer,) = sluice.Linear(device, [W])
    np.testing.assert_array_equal(layer(x), x.astype(np.float32) @ W.T, strict=True)


def test_a_models_matrix_streams_through_a_quarter_of_its_size(device, model):
    tensor = model["quantised"]
    with sluice.Linear(device, [tensor], budget=tensor.size // 4) as linear:
        blocks = np.frombuffer(tensor.read(), np.uint8).reshape(len(W), -1)
        values = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q8_0)
        assert_close(linear["quantised"](X.tolist()), X @ values.T)
        assert linear.info().ring_bytes + linear.info().resident_bytes <= tensor.size // 4
    with pytest.raises(sluice.InvalidStateError):
        linear[0](X)


def test_what_is_no_matrix_is_named(device, model):
    for matrices, error, message in [
        ([W, GATE], InvalidArgumentError, r"matrices\[1\] has the shape \(6, 32, 64\)"),
        ({"q": W.astype(np.float64)}, InvalidArgumentError, "q holds float64"),
        ({"q": W.tobytes()}, InvalidArgumentError, "q holds plain bytes"),
        ({"q": W.T}, InvalidArgumentError, "q is not C-contiguous"),
        ([model["blk.0.ffn_down_exps.weight"]], InvalidArgumentError, f"{DOWN_NAME} has the shape"),
        ([model["doubles"]], sluice.UnsupportedError, "doubles has the type F64"),
        (W, TypeError, r"\[matrix\]"),
    ]:
        with pytest.raises(error, match=message):
            sluice.Linear(device, matrices)
    with pytest.raises(InvalidArgumentError, match="a row of q takes 256 bytes"):
        sluice.Linear(device, {"q": W}, budget=255)


def test_a_bad_x_names_the_matrix(device):
    layer = sluice.Linear(device, {"q": W})["q"]
    for x, message in [
        (X.T, r"x for q has the shape \(64, 3\), and must have \(\.\.\., 64\)"),
        (np.float32(1), r"x for q has the shape \(\)"),
        (X.astype(np.float64), "x for q holds float64"),
        (X.astype(np.int32), "x for q holds int32"),
        ([[1.0], [1.0, 2.0]], "x for q: "),
        (None, "x for q holds object"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            layer(x)
    with pytest.raises(InvalidArgumentError, match=r"^q: y"):
        layer.start(filled(device, X), sluice.Buffer(device, 4), batch=3)


def test_a_models_expert_and_dense_layers(device, model):
    budget = 3 * (GATE[0].nbytes + UP[0].nbytes + DOWN[0].nbytes)
    with sluice.FeedForward(device, model, budget=budget) as layers:
        experts, dense = layers
        assert (experts.expert_count, experts.width, experts.hidden) == (EXPERTS, WIDTH, HIDDEN)
        assert_close(experts(X, IDS, WEIGHTS), Y)
        assert 0 < layers.stats().gpu_bytes <= budget
    expected = feed_forward(X, np.full((3, 1), 3), np.ones((3, 1)), GATE, UP, DOWN)
    (last,) = sluice.FeedForward(device, model, blocks=range(1, 2))
    assert last.name == dense.name == "blk.1.ffn_down.weight"
    assert_close(last(X), expected)


def test_routing_goes_with_the_shape_of_x(device):
    (layer,) = sluice.FeedForward(device, [TENSORS])
    assert_close(layer(X[1], IDS[1].tolist(), WEIGHTS[1].tolist()), Y[1])
    assert_close(layer(X[None], IDS[None].astype(">u2"), WEIGHTS[None].astype("f2")), Y[None])
    assert_close(layer(X, np.asfortranarray(IDS), np.asfortranarray(WEIGHTS)), Y)
    assert_close(layer(X[:0], IDS[:0], WEIGHTS[:0]), Y[:0])


def test_geglu_with_a_fused_gate(device):
    def geglu(g, u):
        return g / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (g + 0.044715 * g**3))) * u

    tensors = FeedForwardTensors(up=np.concatenate([GATE, UP], axis=1), down=DOWN)
    (layer,) = sluice.FeedForward(device, [tensors], activation="geglu")
    assert_close(layer(X, IDS, WEIGHTS), feed_forward(X, IDS, WEIGHTS, GATE, UP, DOWN, geglu))


def test_the_clamped_form_with_biases_and_interleaved_rows(device):
    def clamped(g, u):
        g = np.minimum(g, 0.5)
        return g / (1 + np.exp(-2 * g)) * (np.clip(u, -0.5, 0.5) + 1)

    fused = np.stack([GATE, UP], axis=2).reshape(EXPERTS, -1, WIDTH)
    up_bias, down_bias = eighths(EXPERTS, 2 * HIDDEN, seed=1), eighths(EXPERTS, WIDTH)
    tensors = FeedForwardTensors(up=fused, down=DOWN, up_bias=up_bias, down_bias=down_bias)
    (layer,) = sluice.FeedForward(
        device, [tensors], activation="clamped_swiglu", alpha=2, limit=0.5, interleaved=True
    )
    biases = up_bias[IDS, ::2], up_bias[IDS, 1::2], down_bias[IDS]
    expected = feed_forward(X, IDS, WEIGHTS, GATE, UP, DOWN, clamped, biases)
    assert_close(layer(X, IDS, WEIGHTS), expected)


def test_a_started_layer_follows_its_point_and_holds_its_weights(device):
    down = DOWN.copy()
    alive = weakref.ref(down)
    layers = sluice.FeedForward(device, [FeedForwardTensors(gate=GATE, up=UP, down=down)])
    x, y = filled(device, np.zeros_like(X)), sluice.Buffer(device, X.nbytes)
    ids, weights = filled(device, IDS.astype(np.int32)), filled(device, WEIGHTS)
    layers[0](X, IDS, WEIGHTS)
    after = x.upload(X, after=stall(device))
    done = layers[0].start(x, y, ids, weights, batch=3, experts_per_token=2, after=after)
    layers.close()
    del down
    gc.collect()
    assert alive() is not None
    assert_close(fetch(y, done).reshape(Y.shape), Y)
    assert alive() is None


@pytest.mark.parametrize("budget", [None, 3 * DOWN[0].nbytes], ids=["resident", "one expert"])
def test_a_bad_id_on_the_gpu_fails_only_its_own_work(device, budget):
    down = DOWN.copy()
    alive = weakref.ref(down)
    tensors = FeedForwardTensors(gate=GATE, up=UP, down=down)
    with sluice.FeedForward(device, [tensors], budget=budget) as layers:
        assert_close(layers[0](X, IDS, WEIGHTS), Y)
        x, ids, weights = (filled(device, it) for it in (X, np.int32(IDS + 1), WEIGHTS))
        y, after = sluice.Buffer(device, x.size), stall(device, 0.1)
        done = layers[0].start(x, y, ids, weights, batch=3, experts_per_token=2, after=after)
        # The GPU may start a direct copy before the id is found.
        with sluice.Pinned.allocate(device, 4) as to, pytest.raises(InvalidArgumentError):
            y.download(to.memory, after=done).wait()
        with pytest.raises(InvalidArgumentError, match="token 0 names expert 6"):
            done.wait()
        assert_close(layers[0](X, IDS, WEIGHTS), Y)
    del down, tensors
    gc.collect()
    assert alive() is None


def test_bad_routing_names_the_tensor(device, model):
    layer = sluice.FeedForward(device, model)[0]
    for arguments, message in [
        ((X[:, 1:], IDS, WEIGHTS), rf"x for {DOWN_NAME} has the shape \(3, 63\)"),
        ((X,), f"{DOWN_NAME} has 6 experts; give both"),
        ((X, IDS), f"{DOWN_NAME} has 6 experts; give both"),
        ((X, IDS.T, WEIGHTS.T), rf"ids for {DOWN_NAME} .* must have \(3, choices\)"),
        ((X, IDS[:, :0], WEIGHTS[:, :0]), rf"ids for {DOWN_NAME} has the shape \(3, 0\)"),
        ((X[0], 1, WEIGHTS[0, 0]), rf"ids for {DOWN_NAME} has the shape \(\)"),
        ((X, IDS, WEIGHTS[:, :1]), rf"weights for {DOWN_NAME} has the shape \(3, 1\)"),
        ((X, WEIGHTS, IDS), f"ids for {DOWN_NAME} holds float32"),
        ((X, IDS > 0, WEIGHTS), f"ids for {DOWN_NAME} holds bool"),
        ((X, IDS, IDS), f"weights for {DOWN_NAME} holds int64"),
        ((X, IDS + 1, WEIGHTS), f"expert 6, and {DOWN_NAME} has 6"),
        ((X, IDS - 1, WEIGHTS), f"expert -1, and {DOWN_NAME} has 6"),
        ((X, IDS + 2**32, WEIGHTS), f"expert {2**32}, and {DOWN_NAME} has 6"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            layer(*arguments)
    x, ids, weights = (filled(device, array) for array in (X, IDS, WEIGHTS))
    with pytest.raises(InvalidArgumentError, match=f"ids for {DOWN_NAME} holds int64.*int32"):
        layer.start(x, sluice.Buffer(device, x.size), ids, weights, batch=3, experts_per_token=2)


def test_bad_layers_are_named(device, model):
    def with_up(up):
        return [TENSORS, FeedForwardTensors(gate=GATE, up=up, down=DOWN)]

    for layers, settings, message in [
        (with_up(DOWN), {}, r"layers\[1\]\.up has the shape \[6, 64, 32\]"),
        (with_up(UP.astype("i4")), {}, r"layers\[1\]\.up holds int32"),
        (with_up(model["quantised"]), {}, r"quantised has the shape \[1024, 64\]"),
        (model, {"blocks": range(3)}, r"has no tensor blk\.2\.ffn_up_exps\.weight"),
        (model, {"blocks": range(0, 2, 2)}, "step"),
        (model, {"blocks": range(-1, 1)}, "blocks is -1"),
        ([TENSORS], {"blocks": range(1)}, "only for a Model"),
        ([TENSORS], {"activation": "relu"}, "one of swiglu"),
        ([TENSORS], {"limit": 7}, "only for the clamped"),
        ([TENSORS], {"activation": "clamped_swiglu", "limit": 0}, "limit is 0"),
        ([TENSORS], {"activation": "clamped_swiglu", "alpha": 1e-60}, "alpha is 0"),
        ([], {}, "needs a layer"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            sluice.FeedForward(device, layers, **settings)
    with pytest.raises(TypeError, match=r"layers\[0\] must be a FeedForwardTensors"):
        sluice.FeedForward(device, [(GATE, UP, DOWN)])
