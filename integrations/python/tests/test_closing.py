import contextlib
import copy
import gc
import itertools
import mmap
import os
from pathlib import Path

import pytest
import sluice
from support import F32, fetch, filled, integers, run, stall

SHAPE = {"weight_type": F32, "rows": 64, "columns": 64, "batch": 1}


@pytest.mark.parametrize("ending", ["close", "drop", "cycle"])
def test_any_order_with_work_in_flight_leaves_no_thread(ending):
    sluice.Device().close()
    gc.collect()
    threads = sluice_threads()
    for order in itertools.permutations(range(4)):
        device = sluice.Device()
        pinned = sluice.Pinned.allocate(device, 1 << 20)
        stream = sluice.Stream(device, [pinned.memory[: 1 << 14]] * 4, resident=False)
        buffer = sluice.Buffer(device, 512)
        point = sluice.matmul(stream[0], buffer, buffer, **SHAPE, y_offset=256)
        buffer.download(pinned.memory[-512:], after=point)
        assert sluice_threads() > threads
        objects = [device, pinned, stream, buffer]
        del device, pinned, stream, buffer, point
        if ending == "cycle":
            objects = [objects[index] for index in order]
            objects.append(objects)
            del objects
            gc.collect()
        for index in order:
            if ending == "close":
                objects[index].close()
            elif ending == "drop":
                objects[index] = None
        assert sluice_threads() == threads


def sluice_threads() -> int:
    count = 0
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            count += Path(f"/proc/self/task/{thread}/comm").read_text().startswith("sluice")
    return count


@pytest.mark.parametrize("closed", ["each", "device"])
def test_use_after_close_raises(device, closed):
    buffer, pinned = sluice.Buffer(device, 512), sluice.Pinned.allocate(device, 4096)
    stream = sluice.Stream(device, [integers(64, 64)])
    experts = sluice.Experts(device, [integers(64, 64)], expert_counts=1)
    x = sluice.Buffer(device, 512)
    calls = [
        lambda: buffer.upload(b"a"),
        lambda: buffer.download(bytearray(1)),
        lambda: sluice.matmul(stream[0], x, x, **SHAPE, y_offset=256),
        lambda: pinned.memory,
        lambda: pinned.refusal,
        buffer.__enter__,
        stream.info,
        experts.stats,
    ]
    if closed == "device":
        calls += [device.stats, lambda: device.name, lambda: sluice.Buffer(device, 1)]
    for each in [device] * 2 if closed == "device" else [buffer, pinned, stream, experts] * 2:
        each.close()
    for call in calls:
        with pytest.raises(sluice.InvalidStateError, match="closed"):
            call()


def test_closing_the_device_finishes_downloads_and_cancels_the_rest(device):
    buffer, target = filled(device, integers(4)), bytearray(16)
    kept, cancelled = buffer.download(target, after=stall(device)), stall(device, 20)
    device.close()
    assert target == integers(4).tobytes()
    assert kept.done()
    with pytest.raises(sluice.InvalidStateError):
        cancelled.wait()


def test_a_buffer_keeps_its_device():
    buffer = filled(sluice.Device(), integers(4))
    gc.collect()
    assert fetch(buffer).tolist() == integers(4).tolist()


def test_exit_with_work_in_flight_and_threads_busy():
    output, seconds = run("""
        device = sluice.Device()
        buffer, point = sluice.Buffer(device, LARGE), stall(device, 40)
        buffer.download(bytearray(LARGE), after=point)
        stream = sluice.Stream(device, [pattern(LARGE) for _ in range(3)], resident=False)

        def repeat(call):
            try:
                while True:
                    call()
            except sluice.InvalidStateError:
                pass

        for call in (point.wait, lambda: buffer.upload(bytes(LARGE)).wait(), sluice.Device):
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        time.sleep(0.2)
        print(point.done())
    """)
    assert output == "False"
    assert seconds < 10


def test_a_forked_child_gets_errors_and_exits():
    output, _ = run("""
        device = sluice.Device()
        buffer = sluice.Buffer(device, 4)
        point = buffer.upload(b"abcd", after=stall(device))
        threading.Thread(target=point.wait).start()
        if os.fork() == 0:
            try:
                point.wait()
            except sluice.InvalidStateError as error:
                print(error)
            device.close()
            try:
                sluice.Device()
            except sluice.InvalidStateError as error:
                print("forked" in str(error))
            sys.exit()
        print(os.wait()[1], fetch(buffer, point).tobytes())
    """)
    assert output == "the device handle belongs to the parent process\nTrue\n0 b'abcd'"


def test_an_owner_cannot_be_copied(device):
    for owner in (device, sluice.Buffer(device, 4), sluice.Perf()):
        with pytest.raises(TypeError, match="copied"):
            copy.copy(owner)


@pytest.mark.parametrize(
    "make",
    [
        lambda device, memory: sluice.Stream(device, [memory], budget=0),
        lambda device, memory: sluice.Stream(device, [memory, "text"]),
        lambda device, memory: sluice.Experts(device, [memory], expert_counts=[1, 2]),
    ],
)
def test_a_refusal_holds_no_memory(device, make):
    with pytest.raises((sluice.InvalidArgumentError, TypeError)), mmap.mmap(-1, 4096) as memory:
        make(device, memory)
    assert memory.closed
