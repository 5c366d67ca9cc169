"""Waiting for room in a full pool, on a virtual clock."""

import asyncio
from unittest.mock import Mock

import pytest

from orchestrator.pool.lifecycle import Lifecycle
from orchestrator.pool.pool import Pool
from orchestrator.protocol.errors import UhpError
from orchestrator.turns.seat import Seat
from tests.simulation.clock import Clock


def test_a_new_task_is_refused_while_an_accepted_one_waits():
    async def main():
        capacity = Mock(wait_seconds=10, **{"has_room.return_value": False})
        lifecycle, session, blueprint = Lifecycle(Mock(), Mock(), Mock(), 60), Mock(), Mock(mount=None)
        pool = Pool(lifecycle, capacity, Mock(), lambda _, handle, __: Mock(**{"sandbox.handle": handle}), boot=1)
        accepted = asyncio.create_task(Seat(pool, session, blueprint, None).fill(Mock()))
        with pytest.raises(UhpError, match="no room"):
            await pool.acquire(Mock(), blueprint)
        await asyncio.sleep(600)
        capacity.has_room.return_value = True
        lifecycle.notify()
        assert await accepted is pool.of(session.id)

    Clock(0).run(main)
