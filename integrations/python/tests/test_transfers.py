import array
import ctypes
import mmap

import numpy as np
import pytest
import sluice
from support import fetch, filled, pattern, stall

SOURCES = {
    "bytes": b"abcdefg",
    "bytearray": bytearray(b"abc"),
    "array": array.array("d", [1, 2, 3]),
    "slice": memoryview(b"abcdefg")[1:6],
    "ctypes": (ctypes.c_int16 * 3)(1, 2, 3),
    "matrix": np.arange(12, dtype=np.float16).reshape(3, 4),
    "scalar": np.array(1.5),
    "record": np.ones(2, [("Offset", "i4"), ("b", "f4")]),
    "no buffer format": np.arange(3).astype("datetime64[s]"),
    "empty": np.empty((0, 3)),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES.keys())
def test_any_buffer_round_trips(device, source):
    expected = source.tobytes() if isinstance(source, np.ndarray) else bytes(source)
    buffer, target = sluice.Buffer(device, 64), bytearray(len(expected))
    buffer.download(target, offset=3, after=buffer.upload(source, offset=3)).wait()
    assert target == expected


def test_a_download_fills_an_array_without_a_buffer_format(device):
    target = np.zeros(3, "datetime64[s]")
    filled(device, np.arange(3).view(np.uint8)).download(target).wait()
    assert target.astype(int).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("memory", "cause"),
    [
        (np.zeros(8)[::2], "contiguous"),
        (np.zeros(8)[::-1], "contiguous"),
        (np.zeros((2, 3)).T, "contiguous"),
        (np.zeros((2, 3), "datetime64[s]").T, "contiguous"),
        (np.broadcast_to(1.0, 4), "contiguous"),
        (np.array([None]), "objects"),
        ((ctypes.py_object * 2)(), "objects"),
    ],
)
def test_unsuitable_memory_is_refused(device, memory, cause):
    buffer = sluice.Buffer(device, 64)
    for use in (buffer.upload, buffer.download, lambda it: sluice.Stream(device, [it])):
        with pytest.raises(sluice.InvalidArgumentError, match=cause):
            use(memory)


def test_read_only_memory_is_no_target(device):
    for target in (
        b"abcd",
        np.frombuffer(b"abcd", np.uint8),
        mmap.mmap(-1, 4, prot=mmap.PROT_READ),
    ):
        with pytest.raises(sluice.InvalidArgumentError, match="read-only"):
            sluice.Buffer(device, 4).download(target)


@pytest.mark.parametrize("number", [-1, 2**63, 2**64 - 1, 2**64, 2**64 + 1])
def test_integers_out_of_range_do_not_wrap(device, number):
    buffer = sluice.Buffer(device, 8)
    for call in (
        lambda: buffer.upload(b"ab", offset=number),
        lambda: buffer.download(bytearray(2), offset=number),
        lambda: sluice.Buffer(device, number),
        lambda: sluice.Pinned.allocate(device, number),
        lambda: sluice.Device(workers=number),
        lambda: sluice.Perf(warm_up_runs=number),
    ):
        with pytest.raises(sluice.Error):
            call()


def test_wrong_types_are_refused(device):
    buffer = sluice.Buffer(device, np.int64(8))
    for call in (
        lambda: buffer.upload("text"),
        lambda: buffer.upload(None),
        lambda: buffer.upload(b"a", offset=np.float32(1.5)),
        lambda: buffer.upload(b"a", after=buffer),
        lambda: sluice.Buffer(buffer, 8),
        lambda: sluice.report(device),
    ):
        with pytest.raises(TypeError, match="must be"):
            call()


def test_a_point_of_a_closed_device_is_refused(device):
    with sluice.Device() as other:
        point = sluice.Buffer(other, 1).upload(b"a")
    with pytest.raises(sluice.InvalidArgumentError, match="another device"):
        sluice.Buffer(device, 1).upload(b"a", after=point)


def test_join_waits_for_all(device):
    buffer = sluice.Buffer(device, 2)
    both = sluice.join(buffer.upload(b"a"), buffer.upload(b"b", offset=1, after=stall(device)))
    assert fetch(buffer, both, "u1").tobytes() == b"ab"


def test_pinned_memory_goes_direct(device):
    with sluice.Pinned.allocate(device, 1 << 20) as pinned:
        assert pinned.refusal is None
        pinned.memory[:] = pattern(1 << 20)
        buffer = filled(device, pinned.memory)
    assert device.stats().direct_bytes == 1 << 20
    assert np.array_equal(fetch(buffer, dtype="u1"), pattern(1 << 20))


def test_memory_that_cannot_be_pinned_says_why(device):
    assert "page" in sluice.Pinned(device, bytearray(8)).refusal
