"""What a request's `model` may name: a provider's model, a harness, or `HARNESS:MODEL`."""

from typing import NamedTuple

from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.registry import Harnesses, find_harness
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import DEFAULT_MODEL, Task, TaskMetadata
from orchestrator.protocol.validation import invalid
from orchestrator.store.database import Transaction

# Before any other name: for what a chat application asks about a chat, such as its title.
SIDE = "side:"


class Name(NamedTuple):
    harness: str | None  # Its id, or its base.
    model: str | None
    is_side: bool = False

    @staticmethod
    def read(given: str | None, catalog: Catalog, tenant: str) -> "Name":
        """A provider's model keeps its name, even one that starts as a base's does."""
        name = (given or "").strip()
        head, _, rest = name.partition(":")
        head, rest = head.strip().lower(), rest.strip()
        if head.startswith("chrn_"):
            return Name(head, _model(rest))
        is_side = f"{head}:" == SIDE and not rest.lower().startswith(SIDE)
        is_ours = is_side or head in catalog.profiles
        if not is_ours or any(name in catalog.models(tenant, base) for base in catalog.profiles):
            return Name(None, _model(name))
        return Name.read(rest, catalog, tenant)._replace(is_side=True) if is_side else Name(head, _model(rest))

    def harness_id(self, tx: Transaction, harnesses: Harnesses, tenant: str) -> str:
        """A base stands for its first harness, which is the ready-made one unless that was deleted."""
        if self.harness is None:
            return harnesses.default(tx, tenant, self.model).id
        if self.harness.startswith("chrn_"):
            return find_harness(tx, tenant, self.harness).id
        for harness_id, base in harnesses.listing(tx, tenant).items():
            if base == self.harness:
                return harness_id
        raise UhpError("harness_not_found", f"This tenant has no harness on {self.harness}.", param="model")

    def apply(self, task: Task, harness_id: str) -> None:
        request = task.request
        if self.harness and task.harness_id and task.harness_id != harness_id:
            raise invalid("model", "model names another harness than metadata.harness_id does.")
        request.metadata = request.metadata or TaskMetadata()
        request.metadata.harness_id, request.model = task.harness_id or harness_id, self.model
        if self.is_side:  # It quotes the chat, and the agent must not act on that again.
            request.store = request.fumehood_tools = False


def _model(name: str) -> str | None:
    return None if name in ("", DEFAULT_MODEL) else name
