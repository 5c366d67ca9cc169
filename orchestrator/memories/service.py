"""The way in to memories. The routes and the agent's tools both come through here."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TypeVar

from orchestrator.memories.keeper import Keeper
from orchestrator.memories.members import Member
from orchestrator.memories.reader import Reader
from orchestrator.memories.writer import Writer
from orchestrator.settings.server import Settings
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.actors import Action
from orchestrator.tenants.audit import Recorder
from orchestrator.tenants.budgets import Account

T = TypeVar("T")


class Memories:
    def __init__(self, settings: Settings, store: Store, accounts: Mapping[str, Account]) -> None:
        self._settings = settings
        self._store = store
        self._accounts = accounts
        self._one_read = defaultdict[str, asyncio.Lock](asyncio.Lock)  # By tenant.

    async def read_for_agent(self, tenant: str, query: Callable[[Transaction], T]) -> T:
        """A tenant's agents share one of the store's readers, however many of them are at work."""
        async with self._one_read[tenant]:
            return await self._store.db.read(query)

    def reader(self, tx: Transaction, member: Member) -> Reader:
        return Reader(tx, member, self._settings.limits)

    def writer(self, member: Member, recorder: Recorder, key: str | None = None) -> Writer:
        return Writer(self._settings.limits, self._store, self._accounts[member.tenant], member, recorder, key)

    def keeper(self, action: Action, key: str | None) -> Keeper:
        """It takes a caller of the API and not a member, so that no agent can have one."""
        member = Member.person(action.actor)
        return Keeper(self._settings.limits, self._store, self._accounts[member.tenant], member, action.recorder, key)
