"""DLPack, with NumPy as the producer. test_torch.py has PyTorch."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
import sluice
from support import LARGE, eighths, fetch, filled, pattern, stall

address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# Where the low bytes of some fields are in a DLManagedTensorVersioned.
FIELDS = {"major": 0, "flags": 24, "device_type": 40, "code": 52, "bits": 53, "byte_offset": 72}
W, X = eighths(8, 32), eighths(3, 32)


class Producer:
    """Offers an array through DLPack alone, with some fields changed."""

    def __init__(self, array, **changes):
        self.array, self.changes = array, changes

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        for name, value in self.changes.items():
            address = address_in(capsule, b"dltensor_versioned") + FIELDS[name]
            ctypes.c_uint8.from_address(address).value = value
        return capsule


class OldProducer(Producer):
    def __dlpack__(self):
        return self.array.__dlpack__()


def bfloat16(values):
    return Producer((values.view(np.uint32) >> 16).astype(np.uint16), code=4)


@pytest.mark.parametrize("producer", [Producer, OldProducer])
@pytest.mark.parametrize("array", [X, X[1:2], X[:1].T, X[:0], np.array(2.5), X > 0, pattern(5)])
def test_a_tensor_round_trips(device, producer, array):
    target = np.empty_like(array)
    buffer = sluice.Buffer(device, 1024)
    buffer.download(producer(target), after=buffer.upload(producer(array))).wait()
    assert np.array_equal(target, array)


def test_the_byte_offset_counts(device):
    buffer = sluice.Buffer(device, 4)
    done = buffer.upload(Producer(pattern(8)[:4], byte_offset=3))
    assert fetch(buffer, done, "u1").tolist() == [3, 4, 5, 6]


def test_layers_take_bfloat16_and_any_strides(device):
    (layer,) = sluice.Linear(device, [bfloat16(W)])
    assert layer.weight_type == sluice.WeightType.BF16
    columns_first = np.asfortranarray(X)
    for x in (bfloat16(X), Producer(columns_first), OldProducer(X.astype(np.float16))):
        np.testing.assert_array_equal(layer(x), X @ W.T, strict=True)
    np.testing.assert_array_equal(layer(Producer(X[::-2])), X[::-2] @ W.T)


def test_types_are_checked(device):
    with pytest.raises(sluice.InvalidArgumentError, match=r"target holds bfloat16, .* float16"):
        filled(device, X.astype(np.float16)).download(bfloat16(X))
    (layer,) = sluice.Linear(device, [W])
    for x, kind in (Producer(X.astype("f8")), "float64"), (Producer(X, code=9), "DLPack's type 9"):
        with pytest.raises(sluice.InvalidArgumentError, match=rf"matrices\[0\] holds {kind}"):
            layer(x)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (Producer(X.copy().T), "target is not C-contiguous"),
        (Producer(np.frombuffer(b"abcd", np.uint8)), "target is read-only"),
        (Producer(X.copy(), flags=2), "target is read-only"),
        (Producer(X.copy(), device_type=2), "target is not in host memory"),
        (Producer(X.copy(), bits=4), "target has elements that are not whole bytes"),
        (Producer(X.copy(), major=2), "target uses DLPack 2"),
        (Producer(X.astype(">f4")), "target cannot be lent through DLPack: .*byte order"),
    ],
)
def test_an_unsuitable_tensor_is_refused(device, target, cause):
    with pytest.raises(sluice.Error, match=cause):
        sluice.Buffer(device, 1024).download(target)


@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_a_dropped_tensor_lives_until_its_upload_is_done(device, producer):
    buffer, source = sluice.Buffer(device, LARGE), pattern(LARGE)
    alive = weakref.ref(source)
    done = buffer.upload(producer(source), after=stall(device, 0.2))
    del source
    gc.collect()
    assert alive() is not None
    assert np.array_equal(fetch(buffer, done, "u1"), pattern(LARGE))
    assert alive() is None
