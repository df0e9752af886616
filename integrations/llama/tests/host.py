"""Just enough of a host of ggml's, through ctypes. The first argument is ggml's library."""

import ctypes
import functools
import hashlib
import sys
from ctypes import c_float, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np

WIDTH, BATCH, F32, I32, WEIGHTS, CPU, GPU = 128, 32, 0, 26, 1, 0, 1
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
# Functions are found as a linked program finds them, with preloaded libraries first.
library = ctypes.CDLL(None)
random = np.random.default_rng(0)


class Parameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_int))


def ggml(name, *arguments):
    function = getattr(library, f"ggml_{name}")
    function.restype = c_void_p
    return function(*(c_void_p(value) if isinstance(value, int) else value for value in arguments))


def arena():
    return ggml("init", Parameters(1 << 22, None, 1))


def write(tensor, values):
    ggml("backend_tensor_set", tensor, values.ctypes.data, 0, values.nbytes)


def fill(tensor):
    write(tensor, random.normal(0, WIDTH**-0.5, ggml("nelements", tensor)).astype(np.float32))


def print_digest(tensor):
    result = np.empty(ggml("nelements", tensor), np.float32)
    ggml("backend_tensor_get", tensor, result.ctypes.data, 0, result.nbytes)
    print(hashlib.sha256(result.tobytes()).hexdigest())


def new_weights(count, kind=None):
    owner = arena()
    tensors = [ggml("new_tensor_2d", owner, F32, WIDTH, WIDTH) for _ in range(count)]
    kind = kind or ggml("backend_cpu_buffer_type")
    buffer = ggml("backend_alloc_ctx_tensors_from_buft", owner, kind)
    ggml("backend_buffer_set_usage", buffer, WEIGHTS)
    for tensor in tensors:
        fill(tensor)
    return buffer, tensors


def graph_of(owner, result):
    graph = ggml("new_graph", owner)
    ggml("build_forward_expand", graph, result)
    return graph


@functools.cache
def load_backends():
    ggml("backend_load_all_from_path", bytes(Path(sys.argv[1]).parent.with_name("bin")))


class Context:
    """Backends and a scheduler of its own, as each of llama.cpp's contexts has."""

    def __init__(self, pipeline=False):
        load_backends()
        self.gpu, self.cpu = (ggml("backend_init_by_type", kind, None) for kind in (GPU, CPU))
        self.pinned = ggml("backend_dev_host_buffer_type", ggml("backend_get_device", self.gpu))
        self.scheduler = self.new_scheduler(pipeline)

    def new_scheduler(self, pipeline=False):
        backends = (c_void_p * 2)(self.gpu, self.cpu)
        return ggml("backend_sched_new", backends, None, 2, 256, int(pipeline), 1)

    def schedule(self, step, *arguments):
        return ggml(f"backend_sched_{step}", self.scheduler, *arguments)

    def new_graph(self, weights, batch=BATCH):
        owner = arena()
        x = y = ggml("new_tensor_2d", owner, F32, WIDTH, batch)
        ggml("set_input", x)
        self.schedule("reset")
        for weight in weights:
            y = ggml("scale", owner, ggml("mul_mat", owner, weight, y), c_float(1.5))
            # As with llama.cpp's norms, which the GPU computes also between ops on the CPU.
            self.schedule("set_tensor_backend", y, self.gpu)
        return graph_of(owner, y), x, y

    def prepare(self, weights, batch=BATCH):
        graph, x, y = self.new_graph(weights, batch)
        self.schedule("alloc_graph", graph)
        fill(x)
        return graph, y

    def compute(self, graph, y):
        self.schedule("graph_compute", graph)
        print_digest(y)

    def run(self, weights, batch=BATCH):
        self.compute(*self.prepare(weights, batch))
