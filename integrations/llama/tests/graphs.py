"""A host of ggml's that does what llama.cpp seldom does. It prints a digest of each result."""

import ctypes
import hashlib
import sys
from ctypes import c_float, c_int, c_size_t, c_void_p

import numpy as np

WIDTH, BATCH, F32, WEIGHTS, CPU, GPU = 128, 32, 0, 1, 0, 1
library = ctypes.CDLL(f"{sys.argv[1]}/lib/libggml.so.0")
random = np.random.default_rng(0)


class Parameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_int))


def ggml(name, *arguments):
    function = getattr(library, f"ggml_{name}")
    function.restype = c_void_p
    return function(*(c_void_p(value) if isinstance(value, int) else value for value in arguments))


def context():
    return ggml("init", Parameters(1 << 22, None, 1))


def fill(tensor, rows):
    values = random.normal(0, WIDTH**-0.5, (rows, WIDTH)).astype(np.float32)
    ggml("backend_tensor_set", tensor, values.ctypes.data, 0, values.nbytes)


def new_weights(count, kind):
    owner = context()
    tensors = [ggml("new_tensor_2d", owner, F32, WIDTH, WIDTH) for _ in range(count)]
    buffer = ggml("backend_alloc_ctx_tensors_from_buft", owner, kind)
    ggml("backend_buffer_set_usage", buffer, WEIGHTS)
    for tensor in tensors:
        fill(tensor, WIDTH)
    return buffer, tensors


def new_graph(weights, batch):
    owner = context()
    x = y = ggml("new_tensor_2d", owner, F32, WIDTH, batch)
    ggml("set_input", x)
    ggml("backend_sched_reset", scheduler)
    for weight in weights:
        y = ggml("scale", owner, ggml("mul_mat", owner, weight, y), c_float(1.5))
        # As with llama.cpp's norms, which the GPU computes also between ops on the CPU.
        ggml("backend_sched_set_tensor_backend", scheduler, y, backends[0])
    graph = ggml("new_graph", owner)
    ggml("build_forward_expand", graph, y)
    return graph, x, y


def run(weights, batch=BATCH):
    graph, x, y = new_graph(weights, batch)
    ggml("backend_sched_alloc_graph", scheduler, graph)
    fill(x, batch)
    ggml("backend_sched_graph_compute", scheduler, graph)
    result = np.empty((batch, WIDTH), np.float32)
    ggml("backend_tensor_get", y, result.ctypes.data, 0, result.nbytes)
    print(hashlib.sha256(result.tobytes()).hexdigest())


ggml("backend_load_all")
backends = (c_void_p * 2)(*(ggml("backend_init_by_type", kind, None) for kind in (GPU, CPU)))
scheduler = ggml("backend_sched_new", backends, None, 2, 256, int(sys.argv[2] == "pipeline"), 1)
pinned = ggml("backend_dev_host_buffer_type", ggml("backend_get_device", backends[0]))
for kind in (ggml("backend_cpu_buffer_type"), pinned):
    buffer, weights = new_weights(12, kind)
    run(weights[::-1])
    # One weight is copied once, and read again long after.
    run([*weights, weights[0]])
    run(weights)
    # As after a context shift: a large graph is planned and never run, and a small one follows.
    ggml("backend_sched_reserve", scheduler, new_graph(weights, BATCH)[0])
    run(weights, 1)
    # Other weights are likely to take the same addresses, while the old ones are prefetched.
    ggml("backend_buffer_free", buffer)
    run(new_weights(12, kind)[1])
# Nothing is freed before the exit.
