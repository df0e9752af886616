"""PyTorch's tensors. Only `./dev test torch` installs it."""

import gc
import re
from pathlib import Path

import pytest
import sluice
import torch
from support import LARGE, assert_close, eighths, feed_forward

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def tensor(*shape, seed=0):
    return torch.from_numpy(eighths(*shape, seed=seed))


@pytest.mark.parametrize("dtype", [*DTYPES, torch.int64, torch.bool, torch.float8_e4m3fn])
def test_a_tensor_round_trips(device, dtype):
    source = (8 * tensor(4, 5)).to(dtype)[1:]
    buffer, target = sluice.Buffer(device, source.nbytes), torch.empty_like(source)
    buffer.download(target, after=buffer.upload(source)).wait()
    assert target.tolist() == source.tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_modules_parameters_are_matrices(device, dtype):
    module = torch.nn.Linear(32, 8, bias=False, dtype=dtype)
    layer = sluice.Linear(device, dict(module.named_parameters()))["weight"]
    x = tensor(32, 2, 3).to(dtype).permute(1, 2, 0).requires_grad_()
    torch.testing.assert_close(layer(x), x.float() @ module.weight.float().T)


def test_experts_in_bfloat16_with_torchs_routing(device):
    gate, up, down = tensor(6, 32, 64, seed=1), tensor(6, 32, 64, seed=2), tensor(6, 64, 32)
    tensors = sluice.FeedForwardTensors(gate=gate.bfloat16(), up=up.half(), down=down.bfloat16())
    x, (weights, ids) = tensor(3, 64), tensor(3, 6).topk(2)
    (layer,) = sluice.FeedForward(device, [tensors])
    y = layer(x.bfloat16(), ids, weights.bfloat16())
    assert_close(y.numpy(), feed_forward(*(it.numpy() for it in (x, ids, weights, gate, up, down))))


def test_weights_survive_a_change_of_their_modules_type(device):
    module = torch.nn.Linear(1024, LARGE // 4096, bias=False)
    expected = module.weight[:, 0].clone()
    (layer,) = sluice.Linear(device, [module.weight], budget=1 << 20)
    module.half()
    gc.collect()
    assert torch.equal(layer(torch.eye(1024)[0]), expected)


def test_the_manuals_sample(device):
    manual = (Path(__file__).parents[3] / "docs/python.md").read_text()
    samples = re.findall(r"^```py\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    (sample,) = [it for it in samples if "torch." in it]
    exec(sample, names := {"device": device, "sluice": sluice, "torch": torch})
    torch.testing.assert_close(names["y"][0], names["module"].weight.float().sum(1))


def test_what_has_no_plain_bytes_is_named(device):
    matrix = tensor(4, 4)
    for weight, cause in [
        (matrix.T, "is not C-contiguous"),
        (matrix.double(), "holds float64"),
        (matrix.to("meta"), "cannot be lent"),
        (matrix.to_sparse(), "cannot be lent"),
        (torch.complex(matrix, matrix)[:1, :1].conj().imag, "is yet to be negated"),
    ]:
        with pytest.raises(sluice.InvalidArgumentError, match=f"^q {cause}"):
            sluice.Linear(device, {"q": weight})
