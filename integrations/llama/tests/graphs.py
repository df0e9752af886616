"""What llama.cpp seldom does. The second argument names a case, which prints result digests."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, CFUNCTYPE, byref, c_bool, c_uint32, c_uint64, c_void_p, cast, sizeof
from pathlib import Path

import numpy as np
from host import (
    F32,
    I32,
    WEIGHTS,
    WIDTH,
    Context,
    arena,
    fill,
    ggml,
    graph_of,
    new_weights,
    print_digest,
    random,
    write,
)

TASKS = Path("/proc/self/task")


def lifetimes(pipeline=False):
    context = Context(pipeline)
    for kind in (None, context.pinned):
        buffer, weights = new_weights(12, kind)
        context.run(weights[::-1])
        # One weight is copied once, and read again long after.
        context.run([*weights, weights[0]])
        context.run(weights)
        # This grows the scheduler's array of splits, so that the next two graphs share addresses.
        context.run(weights, 1)
        # As after a context shift: a large graph is planned and never run, and a small one follows.
        context.schedule("reserve", context.new_graph(weights)[0])
        context.run(weights, 1)
        # Other weights are likely to take the same addresses.
        ggml("backend_buffer_free", buffer)
        context.run(new_weights(12, kind)[1])
    # Nothing is freed before the exit.


def lifetimes_in_a_pipeline():
    lifetimes(pipeline=True)


def two_contexts_change_threads():
    contexts, (_, weights) = (Context(), Context()), new_weights(12)
    with ThreadPoolExecutor(1) as other_thread:
        for turn in range(4):
            jobs = [contexts[0].prepare(weights), contexts[1].prepare(weights[::-1])]
            other_thread.submit(contexts[turn % 2].compute, *jobs[turn % 2]).result()
            contexts[1 - turn % 2].compute(*jobs[1 - turn % 2])


def a_pass_starts_while_another_contexts_is_on_the_gpu():
    contexts, (_, weights) = (Context(), Context()), new_weights(12)
    for _ in range(4):
        jobs = [contexts[0].prepare(weights), contexts[1].prepare(weights[::-1])]
        for context, (graph, _) in zip(contexts, jobs, strict=True):
            context.schedule("graph_compute_async", graph)
        for context, (_, y) in zip(contexts, jobs, strict=True):
            context.schedule("synchronize")
            print_digest(y)


def a_callback_cuts_splits_short():
    context, (_, weights) = Context(), new_weights(12)
    callback = CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)(lambda _node, asks, _data: asks)
    for _ in range(4):
        context.schedule("set_eval_callback", callback, None)
        context.schedule("graph_compute", context.prepare(weights)[0])
        context.schedule("set_eval_callback", None, None)
        context.run(weights)


def one_graph_runs_again_with_changed_weights():
    context, (_, weights) = Context(), new_weights(12)
    graph, x, y = context.new_graph(weights)
    context.schedule("alloc_graph", graph)
    for turn in range(8):
        fill(x)
        fill(weights[turn % 2])
        context.compute(graph, y)


def waits_of_a_pass():
    """Prints how often the backend itself is made to wait, which it shows by no public function."""
    context, (_, weights), calls = Context(), new_weights(12), []
    function = CFUNCTYPE(None, c_void_p)
    recorders = [function(lambda _, slot=slot: calls.append(slot)) for slot in range(32)]
    ggml("backend_synchronize", (function * 32)(*recorders))
    slot = c_void_p.from_address(context.gpu + calls.pop() * sizeof(c_void_p))
    stock = function(slot.value)
    counted = function(lambda backend: calls.append(stock(backend)))
    job = context.prepare(weights)
    slot.value = cast(counted, c_void_p).value
    context.compute(*job)
    print(len(calls))


def memory_left_after_a_pass():
    """Prints the largest buffer that can be had, in steps of 128 KiB."""
    context, (_, weights) = Context(), new_weights(12)
    kind = ggml("backend_get_default_buffer_type", context.gpu)
    for _ in range(2):
        context.run(weights)
        size = 8 << 20
        while not (buffer := ggml("backend_buft_alloc_buffer", kind, size)):
            size -= 128 << 10
        print(size)
        # The next pass has no memory for a ring at first.
        context.run(weights)
        ggml("backend_buffer_free", buffer)


def pinned_and_ordinary_weights():
    context = Context()
    pairs = zip(new_weights(6)[1], new_weights(6, context.pinned)[1], strict=True)
    context.run([weight for pair in pairs for weight in pair])


def pinned_weights():
    context = Context()
    context.run(new_weights(12, context.pinned)[1])


def a_forked_child_exits():
    context = Context()
    context.run(new_weights(12)[1])
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        CDLL(None).exit(0)
    print(os.waitpid(child, 0)[1])


def a_norm_over_many_heads():
    """ggml takes the rows of a product for its batch, so it offloads this even for one token."""
    context, owner, (_, [weight]) = Context(), arena(), new_weights(1)
    x = ggml("dup_tensor", owner, weight)
    y = ggml("mul", owner, x, weight)
    graph = graph_of(owner, y)
    context.schedule("alloc_graph", graph)
    fill(x)
    context.compute(graph, y)
    assert context.schedule("get_tensor_backend", y) == context.gpu


def the_ring_is_freed_when_idle():
    """Asking ggml what is free would itself free the ring, so the test layer is asked."""
    layer, count = CDLL("libsluice_test_layer.so"), c_uint64()
    layer.sluice_test_layer_open.restype = c_void_p
    session = c_void_p(layer.sluice_test_layer_open(byref((c_void_p * 2)())))

    def device_bytes():
        layer.sluice_test_layer_count(session, b"device_bytes", byref(count))
        return count.value

    context, (_, weights) = Context(), new_weights(80)
    # ggml allocates after the first pass, which frees that pass's ring.
    for _ in range(2):
        context.run(weights)
    assert device_bytes() > 4 << 20
    deadline = time.monotonic() + 30
    while device_bytes() > 4 << 20:
        assert time.monotonic() < deadline, count
        time.sleep(0.1)


def spinning_cpu_threads_after_a_pass():
    """Prints 1 if the thread of the CPU backend's pool still polls, as it is told to for hours."""
    context, (_, weights) = Context(), new_weights(12)
    registry = ggml("backend_dev_backend_reg", ggml("backend_get_device", context.cpu))

    def function(name, *types):
        return CFUNCTYPE(c_void_p, *types)(ggml("backend_reg_get_proc_address", registry, name))

    # The struct has a mask of 512 CPUs, then the threads, their priority and how long they poll.
    parameters, before = (c_uint32 * 160)(*[0] * 128, 2, 0, 1 << 24), set(TASKS.iterdir())
    pool = function(b"ggml_threadpool_new", c_void_p)(parameters)
    [thread] = set(TASKS.iterdir()) - before
    function(b"ggml_backend_cpu_set_threadpool", c_void_p, c_void_p)(context.cpu, pool)
    context.run(weights)
    time.sleep(0.5)
    print(int((thread / "stat").read_text().rpartition(")")[2].split()[0] == "R"))


def two_schedulers_share_an_expert_cache():
    """The second has so many more ids that they need a larger buffer than the first's."""
    context, owner, count = Context(), arena(), 8
    experts = ggml("new_tensor_3d", owner, F32, WIDTH, WIDTH, count)
    ggml("set_name", experts, b"blk.0.ffn_up_exps.weight")
    buffer = ggml("backend_alloc_ctx_tensors_from_buft", owner, ggml("backend_cpu_buffer_type"))
    ggml("backend_buffer_set_usage", buffer, WEIGHTS)
    fill(experts)

    def plan(scheduler, tokens):
        owner = arena()
        x = ggml("new_tensor_3d", owner, F32, WIDTH, 1, tokens)
        ids = ggml("new_tensor_2d", owner, I32, 2, tokens)
        for tensor in (x, ids):
            ggml("set_input", tensor)
        y = ggml("mul_mat_id", owner, experts, x, ids)
        graph = graph_of(owner, y)
        ggml("backend_sched_alloc_graph", scheduler, graph)

        def run():
            fill(x)
            firsts = random.integers(count, size=tokens, dtype=np.int32)
            write(ids, np.column_stack([firsts, (firsts + 3) % count]))
            ggml("backend_sched_graph_compute", scheduler, graph)
            print_digest(y)

        return run

    first = plan(context.scheduler, 32)
    first()
    plan(context.new_scheduler(), 1024)()
    first()


def one_pass():
    Context().run(new_weights(12)[1])


globals()[sys.argv[2]]()
