"""The RAM cache between a model's file and the GPU."""

import contextlib
import os
import time

import numpy as np
import pytest
import safetensors.numpy
import sluice
from support import fetch, filled, integers

WEIGHTS = integers(1024, 1024)


@pytest.fixture
def tensor(tmp_path):
    safetensors.numpy.save_file({"w": WEIGHTS}, tmp_path / "m.safetensors")
    return sluice.Model(tmp_path)["w"]


def upload_once_warm(tensor, ram_size):
    with sluice.Device(ram_size=ram_size) as device:
        with sluice.Experts(device, [tensor], expert_counts=64, budget=1 << 20):
            while device.ram_info().is_filling:
                time.sleep(0.001)
            info, buffer = device.ram_info(), sluice.Buffer(device, tensor.size)
            assert (fetch(buffer, buffer.upload(tensor)) == WEIGHTS.ravel()).all()
        stats = device.stats()
    assert stats.ram_cache_bytes + stats.page_cache_bytes + stats.disk_bytes == tensor.size
    return info, stats


def test_by_default_it_holds_all_that_is_sent_again(tensor):
    info, stats = upload_once_warm(tensor, None)
    assert info.pinned_bytes >= info.cached_bytes == info.wanted_bytes == tensor.size
    assert stats.ram_cache_bytes == tensor.size
    assert stats.ram_cache_hits > 0
    assert stats.page_cache_hits == stats.disk_hits == 0


def test_it_keeps_to_its_size(tensor):
    info, stats = upload_once_warm(tensor, 1 << 20)
    assert 0 < info.cached_bytes <= info.pinned_bytes <= 1 << 20
    assert 0 < stats.ram_cache_bytes < tensor.size


def test_a_size_of_zero_means_none(tensor):
    info, stats = upload_once_warm(tensor, 0)
    assert info.pinned_bytes == stats.ram_cache_hits == 0
    with pytest.raises(sluice.InvalidArgumentError, match="ram_size is -1"):
        sluice.Device(ram_size=-1)


def test_a_file_cut_short_fails_the_upload_and_not_the_device(device, tensor):
    buffer = sluice.Buffer(device, tensor.size)
    os.truncate(tensor.path, tensor.size // 2)
    point = buffer.upload(tensor)
    with pytest.raises(sluice.FileError, match=r"m\.safetensors has been cut short"):
        point.wait()
    assert (fetch(buffer, buffer.upload(WEIGHTS)) == WEIGHTS.ravel()).all()
    with pytest.raises(sluice.FileError):
        point.done()


def test_closing_delivers_the_downloads_that_a_failed_read_does_not_touch(device, tensor):
    bad, good = sluice.Buffer(device, tensor.size), filled(device, WEIGHTS)
    results = np.zeros((4, *WEIGHTS.shape), WEIGHTS.dtype)
    os.truncate(tensor.path, tensor.size - 1)
    # A download that follows the upload fails at once if the read already has, or else later.
    with contextlib.suppress(sluice.FileError):
        bad.download(bytearray(tensor.size), after=bad.upload(tensor))
    for result in results:
        good.download(result)
    with contextlib.suppress(sluice.FileError):
        device.close()
    assert (results == WEIGHTS).all()
