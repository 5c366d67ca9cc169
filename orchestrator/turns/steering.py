"""Brings a turn's stored messages to its CLI.

A message waits, is offered (the adapter holds its id), or has joined (the progress does). Each of those steps is stored
with the CLI's input, or with the output that told of it, so no crash can lose one or repeat it.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from orchestrator.adapters.interface import Prompt
from orchestrator.pool.cli import Cli
from orchestrator.store import steering
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables.steering import SteerRow
from orchestrator.tenants.keyring import Keyring
from orchestrator.turns.journal import Journal
from orchestrator.turns.output import Output

LOST_SIGNAL_SECONDS = 5


class Steering:
    def __init__(self, store: Store, keyring: Keyring, journal: Journal, output: Output) -> None:
        self._store = store
        self._keyring = keyring
        self._journal = journal
        self._progress = journal.progress
        self._output = output
        self._in_force: list[SteerRow] = []  # Those whose sender's key was, at the last look.
        self._looking = asyncio.Lock()

    async def listen(self) -> None:
        with self._store.signals.alarm(steering.signal(self._journal.plan.id)) as alarm:
            while True:
                alarm.rung.clear()
                with suppress(StoreUnavailable):
                    await self._look()
                if self._waiting:
                    self._output.wake()
                with suppress(TimeoutError):
                    async with asyncio.timeout(LOST_SIGNAL_SECONDS):
                        await alarm.rung.wait()

    async def send_first(self, cli: Cli, prompt: Prompt) -> None:
        """The task goes with all messages so far. Any that have joined did so in a conversation that was given up."""
        async with self._looking:  # Its first look finds those that came while it was queued.
            joined = [self._journal.steers[steer_id].text for steer_id in self._progress.joined]
        await self._send(cli, prompt, joined)

    def hand_over(self) -> None:
        """To a CLI that takes messages while it works. A turn that is about to end keeps them, to hand them back."""
        if (cli := self._output.cli) and not (self._progress.stop or self._progress.pending_stop):
            for row in self._waiting:
                if cli.adapter.takes_messages and row.id not in cli.adapter.offered:
                    cli.apply(cli.adapter.steer(row.id, row.text))
                    self._output.wake()

    async def is_due(self) -> bool:
        """Whether a CLI that has finished is to be prompted again."""
        await self._store.retry_during_outage(self._look)
        return bool(self._waiting) and not self._progress.stop

    async def send_next(self) -> None:
        plan, cli = self._journal.plan, self._output.cli
        assert cli
        self._progress.cli_result = None
        await self._send(cli, Prompt("", plan.model, instructions=plan.instructions), [])

    async def hand_back(self) -> None:
        for row in self._journal.steers.values():
            if row.id not in self._progress.joined:
                self._output.show_steer(row.id, has_joined=False)

    @property
    def _waiting(self) -> list[SteerRow]:
        return [row for row in self._in_force if row.id not in self._progress.joined]

    async def _send(self, cli: Cli, prompt: Prompt, again: list[str]) -> None:
        waiting = self._waiting
        for row in waiting:
            self._output.show_steer(row.id, has_joined=True)
        texts = (prompt.text, *again, *(row.text for row in waiting))
        await self._output.send(cli, replace(prompt, text="\n\n".join(filter(None, texts))))

    async def _look(self) -> None:
        def find(tx: Transaction) -> tuple[list[SteerRow], list[SteerRow]]:
            rows = steering.of_turn(tx, self._journal.plan.id)
            return rows, [row for row in rows if not row.joined_at and self._keyring.is_in_force(tx, row.key_id)]

        async with self._looking:
            rows, self._in_force = await self._store.db.read(find)
            self._journal.steers |= {row.id: row for row in rows}
