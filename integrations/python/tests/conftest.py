import faulthandler
from collections.abc import Iterator

import pytest
import sluice


@pytest.fixture
def device() -> Iterator[sluice.Device]:
    with sluice.Device() as device:
        yield device


@pytest.fixture(autouse=True)
def _fail_on_a_hang() -> Iterator[None]:
    faulthandler.dump_traceback_later(120, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()
