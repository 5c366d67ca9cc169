"""What one turn's agent can see of the memories, within one transaction."""

from dataclasses import dataclass

from pydantic import BaseModel

from orchestrator.memories.reader import Reader
from orchestrator.protocol.answers.memories import Memory

MAX_SHOWN = 200


class SessionMemory(BaseModel):
    """What a session keeps about memories."""

    default: str | None = None  # None leaves it to the harness, and an empty id means none.
    is_primed: bool = False  # Its conversation still holds the priming.
    shown: list[str] = []  # The memories whose records it has seen. Past MAX_SHOWN, only some of them.
    observed: tuple[str, str] | None = None  # The last response that became an episode, and the memory.


@dataclass(frozen=True)
class View:
    reader: Reader
    default: str | None  # The session's or the harness's, whatever the agent may do there.
    observes: bool

    def may(self, privilege: str) -> bool:
        """On the default memory."""
        return bool(self.default and privilege in self.reader.privileges(self.default))

    def memories(self) -> list[Memory]:
        """The default one, which may lie deep in the tree, and then those that were granted."""
        first = [self.reader.memory(self.default)] if self.default and self.reader.privileges(self.default) else []
        return [*first, *(each for each in self.reader.granted() if each["id"] != self.default)]

    def comes_unasked(self, memory: Memory) -> bool:
        """Whether it is primed, and searched without being named. Any member can grant their own to everyone."""
        return memory["id"] == self.default or self.reader.tree.is_vouched(memory["id"])

    def is_expected(self, memory_id: str, named: str) -> bool:
        """Whether it lies within the memory that the agent named, or within one that comes unasked."""
        tree = self.reader.tree
        return any(node.id in (named, self.default) or tree.is_vouched(node.id) for node in tree.line(memory_id))
