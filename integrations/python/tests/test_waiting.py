"""Waits, other threads and signals."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sluice
from support import fetch, run, stall


def test_another_thread_runs_during_a_wait(device):
    point, ticks, stop = stall(device, 20), [], threading.Event()

    def tick():
        while not stop.wait(0.001):
            ticks.append(None)

    thread = threading.Thread(target=tick)
    thread.start()
    with pytest.raises(TimeoutError):
        point.wait(1)
    stop.set()
    thread.join()
    # With the GIL held, it could only tick between the wait's 20 slices.
    assert len(ticks) > 100


def test_timeouts(device):
    point, began = stall(device, 1), time.monotonic()
    for timeout in (0, 0.12):
        with pytest.raises(sluice.TimeoutError):
            point.wait(timeout)
    assert time.monotonic() - began >= 0.12
    for timeout in (-1, float("nan")):
        with pytest.raises(sluice.InvalidArgumentError):
            point.wait(timeout)
    point.wait(1e308)
    assert point.done()


def test_closing_the_device_ends_other_threads_waits(device):
    point = stall(device, 20)
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(point.wait) for _ in range(3)]
        time.sleep(0.1)
        closes = [pool.submit(device.close) for _ in range(2)]
    assert [type(wait.exception()) for wait in waits] == [sluice.InvalidStateError] * 3
    assert [close.exception() for close in closes] == [None] * 2


@pytest.mark.parametrize("delay", [0.001, 0.01, 0.03, 0.1])
def test_threads_get_right_bytes_or_an_error_while_one_closes(device, delay):
    def work(seed):
        while True:
            with sluice.Buffer(device, 1 << 16) as buffer:
                point = buffer.upload(np.full(1 << 16, seed, np.uint8))
                assert (fetch(buffer, point, "u1") == seed).all()
                assert device.name

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, seed) for seed in range(4)]
        time.sleep(delay)
        device.close()
    assert [type(worker.exception()) for worker in workers] == [sluice.InvalidStateError] * 4


def test_ctrl_c_leaves_a_wait_and_its_with_blocks_promptly():
    output, _ = run("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        weights, shape = integers(9, 64, 64), dict(weight_type=F32, rows=64, columns=64, batch=1)
        try:
            with sluice.Device() as device, sluice.Stream(device, weights, budget=65536) as stream:
                x, y = sluice.Buffer(device, 256), sluice.Buffer(device, 256)
                point = stall(device, 40)
                for weight in stream:
                    point = sluice.matmul(weight, x, y, **shape, after=point)
                threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                began = time.monotonic()
                fetch(y, point)
        except KeyboardInterrupt:
            print(time.monotonic() - began)
    """)
    assert float(output) < 5


def test_a_signal_handler_may_close_the_device_during_a_wait():
    output, _ = run("""
        device = sluice.Device()
        point = stall(device, 20)
        signal.signal(signal.SIGALRM, lambda *_: device.close())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            point.wait()
        except sluice.InvalidStateError as error:
            print(error)
    """)
    assert output == "the device handle is closed"


def test_interruptions_at_random_lines_harm_nothing():
    output, _ = run("""
        import random
        armed, count, size = False, 0, 1 << 20

        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        # Python reports an interruption inside a finalizer, and goes on.
        sys.unraisablehook = lambda _: None
        with sluice.Device() as device:
            for _ in range(1500):
                try:
                    armed = True
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 6e-4))
                    with sluice.Buffer(device, size) as buffer:
                        buffer.download(bytearray(size), after=buffer.upload(bytes(size)))
                        sluice.Stream(device, [bytes(size)], budget=size).close()
                    armed = False
                except KeyboardInterrupt:
                    count += 1
            print(count > 100, (fetch(filled(device, integers(9))) == integers(9)).all())
    """)
    assert output == "True True"
