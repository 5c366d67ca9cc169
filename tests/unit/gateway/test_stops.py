import asyncio

import pytest

from tests.unit.gateway.rig import until
from tests.unit.gateway.test_models import call, start

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("cause", ["cancel", "budget"])
async def test_a_cli_is_refused_only_once_the_stop_is_stored(rig, cause):
    box, seen = await start(rig)
    waiting, stored = [], asyncio.Event()
    box.turn.stop_stored = lambda: waiting.append(True) or stored.wait()
    if cause == "cancel":
        box.turn.stopped.set()
    else:
        box.turn.refusal = "max_step is spent"
    calling = asyncio.create_task(call(box))
    await until(lambda: waiting)
    assert not calling.done()
    stored.set()
    assert (await calling).status_code == 400 and seen == []
