"""What llama.cpp seldom does. The second argument names a case, which prints result digests."""

import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_bool, c_void_p

import numpy as np
from host import (
    BATCH,
    F32,
    I32,
    WIDTH,
    Context,
    arena,
    fill,
    ggml,
    graph_of,
    new_weights,
    print_digest,
    write,
)

# offsetof(struct ggml_tensor, src), for which ggml has no accessor.
FIRST_SOURCE = 152


def lifetimes(pipeline=False):
    context = Context(pipeline)
    pinned = ggml("backend_dev_host_buffer_type", ggml("backend_get_device", context.gpu))
    for kind in (None, pinned):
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
        # Other weights are likely to take the same addresses, while the old ones are prefetched.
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


def a_callback_cuts_splits_short():
    context, (_, weights) = Context(), new_weights(12)
    callback = CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)(lambda _node, asks, _data: asks)
    for _ in range(4):
        context.schedule("set_eval_callback", callback, None)
        context.schedule("graph_compute", context.prepare(weights)[0])
        context.schedule("set_eval_callback", None, None)
        context.run(weights)


def another_context_runs_between_two_experts():
    """Makes the scheduler's copies itself, to do on one thread what two threads do by chance."""
    context, owner, (_, [experts]) = Context(), arena(), new_weights(1, experts=2)
    x = ggml("new_tensor_3d", owner, F32, WIDTH, 1, BATCH)
    choices = ggml("new_tensor_2d", owner, I32, 1, BATCH)
    for tensor in (x, choices):
        context.schedule("set_tensor_backend", tensor, context.gpu)
    y = ggml("mul_mat_id", owner, experts, x, choices)
    graph = graph_of(owner, y)
    context.schedule("alloc_graph", graph)
    fill(x)
    write(choices, np.arange(BATCH, dtype=np.int32) % 2)
    copy, size = c_void_p.from_address(y + FIRST_SOURCE).value, ggml("nbytes", experts) // 2
    data = ggml("get_data", experts)
    ggml("backend_tensor_set_async", context.gpu, copy, data, 0, size)
    Context().run(new_weights(1)[1])
    ggml("backend_tensor_set_async", context.gpu, copy, data + size, size, size)
    ggml("backend_graph_compute", context.gpu, graph)
    print_digest(y)


globals()[sys.argv[2]]()
