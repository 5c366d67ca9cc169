"""What only a person may change: the tree, grants and a harness's settings; and erasing."""

import time

from orchestrator.harnesses.registry import find_harness
from orchestrator.memories.changes import Changes
from orchestrator.memories.members import Member, find_principal
from orchestrator.memories.reader import Reader, grant_json
from orchestrator.memories.tree import PROVIDER, Tree, in_order
from orchestrator.protocol.answers.common import Deleted, Json
from orchestrator.protocol.answers.memories import Erased, Grant, HarnessMemories, MemoriesDeleted, Memory
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.memory import (
    PRIVILEGES,
    Erasure,
    GrantWrite,
    HarnessMemoriesChange,
    MemoryChange,
    MemoryWrite,
    past_limit,
    refused,
)
from orchestrator.store import memories, memory_erasure, memory_records
from orchestrator.store.database import Transaction
from orchestrator.store.tables.memories import GrantRow, MemoryRow


class Keeper(Changes):
    async def create(self, body: MemoryWrite) -> Memory:
        _require_provider(body)

        def change(reader: Reader) -> Json:
            tx, now = reader.tx, time.time_ns() // 1_000_000
            self._require_place(reader.tree, body.parent_id, 1)
            if memories.count(tx, self._tenant) >= self._limits.memories:
                raise past_limit(f"This tenant may have {self._limits.memories} memories", "memories")
            fields = body.model_dump(exclude={"provider"})
            row = MemoryRow(id=new_id("hmem"), tenant=self._tenant, created_at_ms=now, updated_at_ms=now, **fields)
            memories.save(tx, row)
            if self._member.has_user:  # Also as an admin, since their next key may be a member's.
                self._put_grant(tx, row.id, self._member.principal, list(PRIVILEGES))
            self._audit(tx, "create", row.id, parent=row.parent_id, restricted=row.restricted)
            return {"id": row.id}

        return await self._once(
            self._request("create", body=body), change, lambda reader, made: reader.memory(made["id"])
        )

    async def update(self, memory_id: str, body: MemoryChange) -> Memory:
        _require_provider(body)
        answer: list[Memory] = []

        def change(reader: Reader) -> Json:
            tx, tree = reader.tx, reader.tree
            tree.require(memory_id)
            [row], changes = tree.rows([memory_id]), body.model_dump(exclude_unset=True, exclude={"provider"})
            # Against what they were shown, so that sending back a hidden parent's null moves nothing.
            shown = row.model_dump() | ({} if tree.privileges(row.parent_id) else {"parent_id": None})
            changes = {key: new for key, new in changes.items() if new != shown[key]}
            if "delete" not in tree.privileges(memory_id):
                tree.require(memory_id, "delete" if changes.keys() & {"parent_id", "restricted"} else "write")
            if "parent_id" in changes:
                self._require_move(tree, memory_id, body.parent_id)
            memories.save(tx, row.sqlmodel_update(changes | {"updated_at_ms": time.time_ns() // 1_000_000}))
            self._audit(tx, "update", memory_id, parent=row.parent_id, restricted=row.restricted)
            answer[:] = Tree(tx, self._member).views([memory_id])  # They may have just shut themselves out.
            return {}

        return await self._once(
            self._request("update", memory_id, body=body),
            change,
            lambda reader, _: answer[0] if answer else reader.memory(memory_id),
        )

    async def delete(self, memory_id: str) -> MemoriesDeleted:
        def change(reader: Reader) -> Json:
            tx, tree = reader.tx, reader.tree
            tree.require(memory_id, "delete")
            doomed, spared = {memory_id}, list[str]()
            for node in (node for node in tree.below(memory_id) if node.parent_id in doomed):
                (doomed.add if "delete" in tree.privileges(node.id) else spared.append)(node.id)
            # A privilege ends only at a restricted memory, so as roots these are open to the same members.
            for row in tree.rows(spared):
                memories.save(tx, row.sqlmodel_update({"parent_id": None}))
            deleted = memories.hide(tx, self._tenant, memory_id)
            self._audit(tx, "delete", memory_id, memories=len(deleted))
            return {"memories": deleted}

        done = await self._once(self._request("delete", memory_id), change, _as_stored, removes=True)
        await memory_erasure.finish_memories(self._store, self._tenant)
        return {"id": memory_id, "deleted": True, "memories": done["memories"]}

    async def grant(self, memory_id: str, body: GrantWrite) -> Grant:
        def change(reader: Reader) -> Json:
            tx, most = reader.tx, self._limits.memory_grants
            reader.tree.require(memory_id, "delete")
            principal = find_principal(tx, self._tenant, body.principal)
            if sum(row.principal != principal for row in memories.grants_on(tx, [memory_id])) >= most:
                raise past_limit(f"A memory may have {most} grants", "memory_grants")
            row = self._put_grant(tx, memory_id, principal, list(in_order(body.privileges)))
            self._audit(tx, "grant", memory_id, principal=principal, privileges=row.privileges)
            return row.model_dump()

        made = await self._once(self._request("grant", memory_id, body=body), change, _as_stored)
        return grant_json(GrantRow(**made), memory_id)

    async def revoke(self, memory_id: str, grant_id: str) -> Deleted:
        def change(reader: Reader) -> Json:
            reader.tree.require(memory_id, "delete")
            if not (row := memories.drop_grant(reader.tx, memory_id, grant_id)):
                raise UhpError(
                    "fumehood_not_found", "This memory has no such grant: revoke an inherited one where it sits."
                )
            self._audit(reader.tx, "revoke", memory_id, principal=row.principal)
            return {}

        await self._once(self._request("revoke", memory_id, grant_id), change, _as_stored, removes=True)
        return {"id": grant_id, "deleted": True}

    async def erase(self, memory_id: str, body: Erasure) -> Erased:
        def change(reader: Reader) -> Json:
            reader.tree.require(memory_id, "delete")
            heads = memory_records.heads(reader.tx, self._tenant, body.record_ids)
            own = [
                each for each in dict.fromkeys(body.record_ids) if each in heads and heads[each].memory_id == memory_id
            ]
            self._audit(reader.tx, "erase", memory_id, records=own)
            return {"erased": own}

        done = await self._once(self._request("erase", memory_id, body=body), change, _as_stored, removes=True)
        await memory_erasure.erase_records(self._store, self._tenant, memory_id, done["erased"])
        return {"erased": done["erased"], "unreachable": []}

    async def configure(self, harness_id: str, body: HarnessMemoriesChange) -> HarnessMemories:
        def change(reader: Reader) -> Json:
            tx, wanted = reader.tx, body.default_memory_id
            find_harness(tx, self._tenant, harness_id)
            if wanted and "write" not in Tree(tx, Member.agent(self._tenant, harness_id)).privileges(wanted):
                raise refused("default_memory_id", f"Grant member:{harness_id} write on that memory first.")
            row = memories.harness_settings(tx, self._tenant, harness_id)
            memories.set_harness_settings(tx, row.sqlmodel_update(body.model_dump(exclude_unset=True)))
            self._audit(tx, "configure", row.default_memory_id, harness=harness_id, observe=row.observe)
            return {}

        return await self._once(
            self._request("configure", harness_id, body=body), change, lambda reader, _: reader.harness(harness_id)
        )

    def _put_grant(self, tx: Transaction, memory_id: str, principal: str, privileges: list[str]) -> GrantRow:
        row = GrantRow(
            id=new_id("hgrant"), tenant=self._tenant, memory_id=memory_id, principal=principal, privileges=privileges
        )
        row.given_by = self._member.principal if self._member.holders else None
        return memories.put_grant(tx, row)

    def _require_move(self, tree: Tree, memory_id: str, parent_id: str | None) -> None:
        levels = {memory_id: 1}
        for node in tree.below(memory_id):
            levels[node.id] = levels[node.parent_id or ""] + 1
        if parent_id in levels and tree.privileges(parent_id):
            raise refused("parent_id", "A memory cannot be moved into itself.")
        self._require_place(tree, parent_id, max(levels.values()))

    def _require_place(self, tree: Tree, parent_id: str | None, levels: int) -> None:
        if parent_id:
            tree.require(parent_id, "create", "parent_id")
            if len(tree.line(parent_id)) + levels > (most := self._limits.memory_depth):
                raise past_limit(f"The tree may have {most} levels", "memory_depth")


def _as_stored(_: Reader, result: Json) -> Json:
    return result


def _require_provider(body: MemoryChange) -> None:
    if body.provider not in (None, PROVIDER):
        raise refused("provider", f"The only provider here is {PROVIDER}.")
