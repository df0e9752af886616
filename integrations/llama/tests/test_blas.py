"""BLAS gives up only the matmuls that Sluice then runs. Its last bits show who has run them."""

from dataclasses import replace

from programs import ALL_LAYERS_ON_HOST
from support import PASSES, bytes_of


def test_offloaded_matmuls_go_through_sluice(same_logits, reference, model):
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, "4M", {"LD_PRELOAD": ""}, reference)
    assert outcome.moved == PASSES * bytes_of(model("llama"), "blk.")


def test_blas_keeps_its_work_when_nothing_is_offloaded(reference, model):
    arguments = [*model("llama"), "-ngl", "0", "--no-op-offload", "-fa", "off", "logits=64"]
    with_blas = replace(reference, no_blas=None)
    digest, outcome = with_blas.logits(arguments, [])
    assert digest == with_blas.logits(arguments)[0] != reference.logits(arguments)[0]
    assert outcome.reports[0].startswith("moved 0 bytes: ")
