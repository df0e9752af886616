"""An ordinary user of llama-cpp-python, which prints a model's logits for a prompt."""

import sys

from llama_cpp import Llama

model = Llama(sys.argv[1], n_gpu_layers=1, n_ctx=256, n_threads=1, logits_all=True, verbose=False)
model.eval(list(range(3, 43)))
print(model.scores[:40].tolist())
model.close()
