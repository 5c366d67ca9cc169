"""The rules for agents, which the service itself holds to, whatever a tool lets through."""

import asyncio

import pytest

from orchestrator.memories.members import Member
from orchestrator.memories.reader import Reader
from orchestrator.memories.service import Memories
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.memory import Observation, RecordChange, RecordWrite, read
from orchestrator.settings.limits import Limits
from orchestrator.settings.server import Settings
from orchestrator.settings.tenants import TenantSettings
from orchestrator.tenants.audit import SERVER, Audit
from orchestrator.tenants.budgets import Account
from tests.memories.site import Memory, refers
from tests.support.client import ok


def test_an_agent_changes_only_what_agents_stated(site):
    memory, harness = Memory.new(site.one), site.admin.ready_made("claude-code")
    memory.grant(harness, "read", "write")
    office = memory.remember(title="Office", type="entity")

    def city(value, when):
        attributes = {"predicate": "city", "value": value, "holds": "one", "stated_at": when}
        return {"content": value, "attributes": attributes, "references": [refers("subject", office)]}

    stated, rule = (
        memory.remember(**city("Oslo", "2024-01-01")),
        memory.remember("Be brief.", attributes={"standing": True}),
    )

    async def act(store):
        memories = Memories(Settings(), store, {"default": Account("default", TenantSettings(), store.db)})
        agent, stranger = (
            memories.writer(Member.agent("default", harness, [user]), Audit(store).by("default", SERVER))
            for user in ("dev-1", "dev-2")
        )

        async def refuses(attempt, code="memory_forbidden"):
            with pytest.raises(UhpError) as refusal:
                await attempt
            assert refusal.value.code == code

        plain, standing = {"content": "a"}, {"content": "a", "attributes": {"standing": True}}
        await refuses(stranger.remember(memory.id, read(RecordWrite, plain)), "memory_not_found")
        own = await agent.remember(memory.id, read(RecordWrite, plain))
        assert own["written_by"] == {"kind": "member", "id": harness, "type": "agent"}
        for body in (standing, plain | {"type": "episode"}, {"content": [{"type": "file", "file": {"id": "a"}}]}):
            await refuses(agent.remember(memory.id, read(RecordWrite, body)))
        await refuses(agent.revise(memory.id, own["id"], read(RecordChange, standing)))
        await refuses(agent.observe(memory.id, read(Observation, {"episodes": [standing]})))
        [episode] = (await agent.observe(memory.id, read(Observation, {"episodes": [plain]})))["data"]
        assert (await agent.revise(memory.id, own["id"], read(RecordChange, plain)))["version"] == 2
        ok(memory.patch(own, title="Checked"))
        for record in (stated, rule, episode, own):
            await refuses(agent.revise(memory.id, record["id"], read(RecordChange, plain)))
            await refuses(agent.forget(memory.id, record["id"]))

        second = await agent.remember(memory.id, read(RecordWrite, city("Bergen", "2024-02-01")))
        third = await agent.remember(memory.id, read(RecordWrite, city("Alta", "2024-03-01")))
        assert (second["closed"], third["closed"], third["conflicts"]) == ([], [second["id"]], [stated["id"]])
        assert (await agent.forget(memory.id, second["id"]))["status"] == "forgotten"

    with site.store() as store:
        asyncio.run(act(store))
    assert memory.read(stated)["time"] == stated["time"] and memory.read(rule) == rule


def test_a_member_vouches_for_a_memory_only_in_their_own_tasks(site):
    root, harness = Memory.new(site.one), site.admin.ready_made("claude-code")
    child = root.child()

    def vouched():
        with site.store() as store, store.db.transaction(writes=False) as tx:
            agents = (Member.agent("default", harness, within) for within in (["dev-1"], ["dev-2"], []))
            return [Reader(tx, agent, Limits()).is_vouched(child.id) for agent in agents]

    root.grant("group:everyone", "read")
    root.by(site.admin).grant("dev-2", "read")
    assert vouched() == [True, False, False]
    root.by(site.admin).grant(harness, "read")
    assert vouched() == [True, True, True]
    root.grant(harness, "read", "write")
    assert vouched() == [True, False, False]
