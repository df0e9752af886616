import re
from importlib import metadata, resources
from pathlib import Path

import gguf
import numpy as np
import pytest
import sluice
from sluice._errors import CLASSES
from sluice._native import lib
from support import finish_gguf, run

MANUAL = (Path(__file__).parents[3] / "docs/python.md").read_text()


def constants(prefix: str) -> dict[str, int]:
    return {
        name.removeprefix(prefix): getattr(lib, name)
        for name in dir(lib)
        if name.startswith(prefix)
    }


def test_every_status_and_weight_type_has_a_name():
    assert set(CLASSES) == set(constants("SLUICE_ERROR_").values())
    assert {kind.name: kind.value for kind in sluice.WeightType} == constants("SLUICE_TYPE_")


def test_it_is_typed_and_has_the_librarys_version():
    assert resources.files("sluice").joinpath("py.typed").is_file()
    assert sluice.__version__ == metadata.version("sluice-vk")


def test_numpy_is_optional():
    assert [need for need in metadata.requires("sluice-vk") if "numpy" in need] == []


def test_the_manuals_samples_run_in_turn(tmp_path):
    samples = re.findall(r"^```python\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)
    assert samples
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "test")
    writer.add_tensor("output_norm.weight", np.ones(8, np.float32))
    writer.add_tensor("output.weight", np.ones((4, 8), np.float16))
    writer.add_tensor("blk.0.attn_q.weight", np.ones((4, 8), np.float16))
    for part in ("gate", "up", "down"):
        writer.add_tensor(f"blk.0.ffn_{part}_exps.weight", np.ones((4, 8, 8), np.float16))
    writer.add_block_count(1)
    finish_gguf(writer)
    output, _ = run(f"os.chdir({str(tmp_path)!r})\nexec({''.join(samples)!r}, {{}})")
    assert "GB/s" in output


@pytest.mark.parametrize("name", sluice.__all__)
def test_the_manual_has_every_name(name):
    assert re.search(rf"\b{name}\b", MANUAL)
