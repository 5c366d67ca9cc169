"""The rules for agents, which the service itself holds to, whatever a tool lets through."""

import asyncio
import threading

import pytest
from sqlalchemy import event

from orchestrator.memories.members import Member
from orchestrator.memories.service import Memories
from orchestrator.memories.tree import Tree
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.memory import Observation, RecordChange, RecordWrite, read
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
        planted = await agent.remember(memory.id, read(RecordWrite, city("Bodo", "2025-01-01")))
        assert planted["closed"] == [third["id"]]

    with site.store() as store:
        asyncio.run(act(store))
    assert memory.read(stated)["time"] == stated["time"] and memory.read(rule) == rule
    later_rule = city("Molde", "2024-06-01")
    later_rule["attributes"]["standing"] = True
    assert memory.remember(**later_rule)["time"]["valid_to"] is None


def test_a_member_vouches_for_a_memory_only_in_their_own_tasks(site):
    root, harness = Memory.new(site.one), site.admin.ready_made("claude-code")
    child = root.child()

    def vouched(memory=root):
        with site.store() as store, store.db.transaction(writes=False) as tx:
            agents = (Member.agent("default", harness, within) for within in (["dev-1"], ["dev-2"], []))
            return [Tree(tx, agent).is_vouched(memory.id) for agent in agents]

    root.grant("group:everyone", "read")
    root.by(site.admin).grant("dev-2", "read")
    assert vouched() == [True, False, False]
    root.by(site.admin).grant(harness, "read")
    assert vouched() == [True, True, True]
    child.grant("group:everyone", "read", "write")  # Which makes it one of the agent's own memories.
    assert vouched(child) == [True, False, False]
    child.by(site.admin).grant("dev-2", "read")
    assert vouched(child) == [True, True, False]
    root.grant(harness, "read", "write")
    assert vouched() == [True, False, False]


def test_many_memories_do_not_each_cost_a_statement(site, monkeypatch):
    monkeypatch.setattr("orchestrator.memories.tree.LINES_READ", 2)
    memories, statements = [Memory.new(site.admin) for _ in range(9)], []
    memories[0].grant("dev-1", "write")
    memories[-1].grant("group:everyone", "read")
    with site.store() as store, store.db.transaction(writes=False) as tx:
        event.listen(tx.connection(), "before_execute", lambda *each: statements.append(each))
        tree = Tree(tx, Member.agent("default", "chrn_a"))
        held = [tree.privileges(each) for each in (*(memory.id for memory in memories), "none")]
        assert tree.readers([memory.id for memory in memories]) == [set()] * 8 + [{"group:everyone"}]
    assert held == [set()] * 8 + [{"read"}, set()] and len(statements) == 7


def test_one_tenants_agents_leave_readers_for_another(site):
    async def crowd(store):
        memories, served = Memories(Settings(), store, {}), threading.Event()
        slow = [memories.read_for_agent("default", lambda _: served.wait(20)) for _ in range(store.db.read_threads)]
        assert all((await asyncio.gather(*slow, memories.read_for_agent("other", lambda _: served.set())))[:-1])

    with site.store() as store:
        asyncio.run(crowd(store))
