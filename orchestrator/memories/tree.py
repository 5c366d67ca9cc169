"""The tree of memories as one member may see it. Nothing else works out a privilege."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from orchestrator.memories.members import Member
from orchestrator.protocol.answers.memories import Memory, Privilege
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.memory import MAX_ITEMS, PRIVILEGES
from orchestrator.store import memories as stored
from orchestrator.store.database import Transaction
from orchestrator.store.memories import EVERYONE, Node
from orchestrator.store.tables.memories import GrantRow, MemoryRow

PROVIDER = "builtin"
LINES_READ = 10  # One by one. Past that, it is quicker to read the whole tree.


def in_order(privileges: Sequence[str] | frozenset[str]) -> list[Privilege]:
    return [each for each in PRIVILEGES if each in privileges]


class Tree:
    """Good for one transaction, until the tree or a grant changes. It reads only the parts that it is asked about."""

    def __init__(self, tx: Transaction, member: Member) -> None:
        self._tx = tx
        self._member = member
        self._nodes: dict[str, Node] = {}
        self._children: dict[str, list[Node]] = {}
        self._held: dict[str, list[frozenset[str]]] = {}  # By each of the member's holders.
        self._lines_read = 0

    def privileges(self, memory_id: str | None) -> frozenset[str]:
        """None for a memory that does not exist."""
        if memory_id and self._node(memory_id):
            return frozenset[str](PRIVILEGES).intersection(*self._held[memory_id])
        return frozenset()

    def require(self, memory_id: str, privilege: Privilege | None = None, param: str | None = None) -> None:
        if not (held := self.privileges(memory_id)):
            raise UhpError("memory_not_found", "There is no such memory.", param=param)
        if privilege and privilege not in held:
            raise UhpError("memory_forbidden", f"This needs the privilege {privilege} on the memory.", param=param)

    def line(self, memory_id: str) -> list[Node]:
        """Itself and then its ancestors, hidden ones too."""
        node = self._node(memory_id)
        return [node, *(self.line(node.parent_id) if node.parent_id else ())] if node else []

    def ancestors(self, memory_id: str) -> list[str]:
        """From the highest that can be reached through visible ones."""
        return [*takewhile(self.privileges, (node.id for node in self.line(memory_id)[1:]))][::-1]

    def below(self, memory_id: str | None, depth: int | None = None) -> list[Node]:
        """Hidden ones too, and parents first. With no memory, all of the tenant's."""
        if memory_id:
            self._node(memory_id)
        self._learn(nodes := stored.below(self._tx, self._member.tenant, memory_id, depth) if depth != 0 else [])
        if depth is None:
            self._children |= {each: [] for each in (memory_id or "", *(node.id for node in nodes))}
            for node in nodes:
                self._children[node.parent_id or ""].append(node)
        return nodes

    def children(self, memory_id: str) -> list[Node]:
        """The visible ones."""
        if memory_id not in self._children:
            self._children[memory_id] = self.below(memory_id, 1)
        return [node for node in self._children[memory_id] if self.privileges(node.id)]

    def readable(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if "read" in self.privileges(node.id)]

    def entries(self) -> list[Node]:
        return [node for node in self.granted() if not self.privileges(node.parent_id)]

    def granted(self) -> list[Node]:
        """Where the member is let in, and where it may do other things than on the parent."""
        tenant, holders = self._member.tenant, self._member.holders
        if holders and not stored.grants_to(self._tx, tenant, [holders[0], EVERYONE]):
            return []
        return [
            node
            for node in self.below(None)
            if (held := self.privileges(node.id)) and held != self.privileges(node.parent_id)
        ]

    def grants(self, memory_id: str) -> list[GrantRow]:
        """Everyone's that reach it, whether or not the member may see them."""
        return stored.grants_on(self._tx, self._reached_from(memory_id))

    def readers(self, memory_ids: Sequence[str]) -> list[set[str]]:
        """For each, the principals that may read it. For the server's own use: the member is not checked."""
        lines, given = list(map(self._reached_from, memory_ids)), defaultdict[str, set[str]](set)
        for memory_id, principal in stored.readers_on(self._tx, {each for line in lines for each in line}):
            given[memory_id].add(principal)
        return [set[str]().union(*(given[each] for each in line)) for line in lines]

    def is_vouched(self, memory_id: str) -> bool:
        """Whether an admin, or a user for whom this agent works, let it in, and gave a grant on this very memory.

        Any member can grant it a memory, or make one below another, and must not thereby put text into others' tasks.
        """
        own, trusted = {self._member.principal, EVERYONE}, self._trusted
        return memory_id in trusted and any(own & trusted.get(each, set()) for each in self._reached_from(memory_id))

    def rows(self, memory_ids: Sequence[str]) -> list[MemoryRow]:
        found = stored.get_many(self._tx, self._member.tenant, memory_ids)
        return [found[each] for each in memory_ids]

    def views(self, memory_ids: Sequence[str]) -> list[Memory]:
        return list(map(self._view, self.rows(memory_ids)))

    def _view(self, row: MemoryRow) -> Memory:
        ancestors = self.ancestors(row.id)
        return {
            "id": row.id,
            "object": "memory",
            "name": row.name,
            "description": row.description,
            "parent_id": ancestors[-1] if ancestors else None,
            "ancestors": ancestors,
            "restricted": row.restricted,
            "provider": PROVIDER,
            "privileges": in_order(self.privileges(row.id)),
            "records": {"count": row.records},
            "children": {"count": len(self.children(row.id))},
            "createdAt": row.created_at_ms,
            "updatedAt": row.updated_at_ms,
        }

    @cached_property
    def _trusted(self) -> dict[str, set[str]]:
        """By memory, which of the member's holders have a grant there from an admin or from one of them."""
        holders, found = self._member.holders, dict[str, set[str]]()
        for grant in stored.grants_to(self._tx, self._member.tenant, [*holders, EVERYONE]):
            if grant.given_by in (None, *holders):
                found.setdefault(grant.memory_id, set()).add(grant.principal)
        return found

    def _reached_from(self, memory_id: str) -> list[str]:
        """Itself, and the ancestors whose grants count there."""
        line = self.line(memory_id)
        end = next((index + 1 for index, node in enumerate(line) if node.restricted), None)
        return [node.id for node in line[:end]]

    def _node(self, memory_id: str) -> Node | None:
        if memory_id not in self._nodes and "" not in self._children:  # Which is there once all has been read.
            self._lines_read += 1
            if self._lines_read > LINES_READ:
                self.below(None)
            else:
                self._learn(stored.line(self._tx, self._member.tenant, memory_id))
        return self._nodes.get(memory_id)

    def _learn(self, nodes: Sequence[Node]) -> None:
        """Each one's parent is known, or comes before it."""
        new, holders = [node for node in nodes if node.id not in self._nodes], self._member.holders
        given: defaultdict[tuple[str, str], frozenset[str]] = defaultdict(frozenset)
        if new and holders:
            among = [node.id for node in new] if len(new) <= MAX_ITEMS else None
            for grant in stored.grants_to(self._tx, self._member.tenant, [*holders, EVERYONE], among):
                given[grant.memory_id, grant.principal] = frozenset(grant.privileges)
        for node in new:
            held = [given[node.id, holder] | given[node.id, EVERYONE] for holder in holders]
            if node.parent_id and not node.restricted:
                held = [own | inherited for own, inherited in zip(held, self._held[node.parent_id], strict=True)]
            self._nodes[node.id], self._held[node.id] = node, held
