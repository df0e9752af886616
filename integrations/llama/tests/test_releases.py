"""The plug-in knows no versions, so each release that it runs in is evidence for the next."""

import pytest
from programs import ALL_LAYERS_ON_HOST, EXPERTS_ON_HOST
from support import (
    EXPERT_BUDGET,
    PASSES,
    RELEASES,
    WRAPPING,
    bytes_of,
    layered,
    streamed,
    tokens_served,
)

pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_a_dense_model(same_logits, build, model, release):
    variables = layered("starve=compute", validated=False)
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, WRAPPING, variables, build(release))
    assert streamed(outcome) == PASSES * bytes_of(model("llama"), "blk.")


def test_an_expert_model(same_logits, build, model, release):
    variables = layered("starve=transfer", validated=False)
    outcome = same_logits(
        "many-experts",
        EXPERTS_ON_HOST,
        EXPERT_BUDGET,
        variables,
        build(release),
        also=["--no-mmap"],
    )
    assert 0 < streamed(outcome) < 0.6 * PASSES * bytes_of(model("many-experts"), "_exps")


def test_the_expert_cache(as_resident, build, release):
    others = {"variables": layered("starve=transfer", validated=False), "program": build(release)}
    outcome = as_resident("many-experts", ["generate=2", "logits=32", "generate=2"], **others)
    assert tokens_served(outcome) == (32, 4)
