"""Host memory is held for as long as C may use it, and no longer."""

import gc
import mmap
import time
import weakref

import numpy as np
import pytest
import sluice
from support import F32, LARGE, fetch, filled, integers, pattern, stall


def test_a_dropped_source_lives_until_its_upload_is_done(device):
    buffer, source = sluice.Buffer(device, LARGE), pattern(LARGE)
    alive = weakref.ref(source)
    done = buffer.upload(source, after=stall(device))
    del source
    gc.collect()
    assert alive() is not None
    assert np.array_equal(fetch(buffer, done, "u1"), pattern(LARGE))
    assert alive() is None


def test_a_dropped_target_lives_without_its_point_or_buffer(device):
    target = np.empty(LARGE, np.uint8)
    alive = weakref.ref(target)
    sluice.Buffer(device, LARGE).download(target, after=stall(device))
    del target
    gc.collect()
    assert alive() is not None
    device.close()
    assert alive() is None


@pytest.mark.parametrize("direction", ["upload", "download"])
@pytest.mark.parametrize(
    ("make", "change"),
    [
        (bytearray, bytearray.clear),
        (lambda size: mmap.mmap(-1, size), mmap.mmap.close),
    ],
    ids=["bytearray", "mmap"],
)
def test_memory_cannot_be_resized_while_pending(device, direction, make, change):
    memory = make(4096)
    with memoryview(memory) as view:
        done = getattr(sluice.Buffer(device, 4096), direction)(view, after=stall(device, 0.3))
    with pytest.raises(BufferError):
        change(memory)
    done.wait()
    change(memory)


def test_an_array_cannot_be_resized_while_pending(device):
    source = np.zeros(64)
    sluice.Buffer(device, 512).upload(source, after=stall(device))
    with pytest.raises(ValueError, match="resize"):
        source.resize(1 << 20)


def test_a_refused_transfer_holds_nothing(device):
    source = bytearray(8)
    with pytest.raises(sluice.InvalidArgumentError) as caught:
        sluice.Buffer(device, 4).upload(source)
    source.clear()
    assert "4" in str(caught.value)


def test_sources_that_nobody_waits_for_are_let_go(device):
    buffer, alive = sluice.Buffer(device, 1000), weakref.WeakValueDictionary()
    blocked = stall(device, 20)
    for index in range(200):
        alive[index] = source = np.zeros(1, np.uint8)
        buffer.upload(source, offset=index)
    del source
    deadline = time.monotonic() + 10
    while alive and time.monotonic() < deadline:
        buffer.upload(b"")
    assert not alive
    assert not blocked.done()


@pytest.mark.parametrize("ending", ["close", "drop"])
@pytest.mark.parametrize("kind", ["stream", "experts"])
def test_weights_outlive_their_owner_until_the_matmuls_end(device, kind, ending):
    weights, tokens = integers(8, 256, 256), integers(1, 256)
    expected, alive = (weights @ tokens[0]).ravel(), weakref.ref(weights)
    x, y = filled(device, tokens), sluice.Buffer(device, expected.nbytes)
    shape = {"weight_type": F32, "rows": 256, "columns": 256}
    point = stall(device, 1)
    if kind == "stream":
        owner = sluice.Stream(device, weights, budget=weights.nbytes // 4)
        for i in range(8):
            point = sluice.matmul(owner[i], x, y, **shape, batch=1, y_offset=1024 * i, after=point)
    else:
        owner = sluice.Experts(device, [weights], expert_counts=8, budget=weights.nbytes // 4)
        point = sluice.expert_matmul(owner[0], x, y, **shape, ids=[range(8)], after=point)
    if ending == "close":
        owner.close()
    else:
        del owner
    del weights
    assert alive() is not None
    assert not point.done()
    assert np.array_equal(fetch(y, point), expected)
    assert alive() is None


@pytest.mark.parametrize("hold", [lambda device, it: sluice.Stream(device, [it]), sluice.Pinned])
def test_memory_is_held_until_the_close(device, hold):
    memory = bytearray(1 << 16)
    with hold(device, memory), pytest.raises(BufferError):
        memory.clear()
    memory.clear()


def test_a_view_of_pinned_memory_outlives_everything():
    with sluice.Device() as device, sluice.Pinned.allocate(device, LARGE) as pinned:
        view = np.frombuffer(pinned.memory, np.uint8)
        filled(device, pattern(LARGE)).download(view, after=stall(device))
    del device, pinned
    gc.collect()
    assert np.array_equal(view, pattern(LARGE))
