"""Which sandboxes to keep warm, and which of them a turn may take. No I/O."""

from orchestrator.pool.blueprint import Blueprint, Kind
from orchestrator.pool.live import LiveSandbox
from orchestrator.settings.sandbox import PoolSettings

Use = tuple[str, str]  # A harness, and where its environment is. So a new version takes the place of the last.


def best(wanted: Kind, spares: list[LiveSandbox]) -> LiveSandbox | None:
    """Failing an exact match, one of the same tenant and image still saves the container's start."""

    def is_near(has: Blueprint, needs: Blueprint) -> bool:
        same = (has.tenant, has.image, has.mount_key) == (needs.tenant, needs.image, needs.mount_key)
        return same and (has.fingerprint == needs.fingerprint or not has.runs_plugin_code)

    exact = [live for live in spares if wanted.matches(live.kind)]
    near = [
        live
        for live in spares
        if live.kind and live.kind.wakes == wanted.wakes and is_near(live.kind.blueprint, wanted.blueprint)
    ]
    return next(iter(exact or near), None)


class Demand:
    """The harnesses that were used lately, each counted again for every environment that it was used with."""

    def __init__(self, settings: PoolSettings) -> None:
        self.recent: dict[Use, Blueprint] = {}  # The least recently used first.
        self._settings = settings
        self._has_parked: set[Use] = set()

    def note_use(self, blueprint: Blueprint, *, parked: bool = False) -> None:
        self.recent.pop(use := _use(blueprint), None)
        self.recent[use] = blueprint
        if parked:
            self._has_parked.add(use)
        while len(self.recent) > self._settings.harnesses:
            self.forget(next(iter(self.recent.values())))

    def note_parking(self, blueprint: Blueprint) -> None:
        if _use(blueprint) in self.recent:
            self._has_parked.add(_use(blueprint))

    def forget(self, blueprint: Blueprint) -> None:
        self.recent.pop(_use(blueprint), None)
        self._has_parked.discard(_use(blueprint))

    def unwanted(self, spares: list[LiveSandbox]) -> list[LiveSandbox]:
        current = {blueprint.fingerprint for blueprint in self.recent.values()}
        return [live for live in spares if live.kind and live.kind.blueprint.fingerprint not in current]

    def lacking(self, spares: list[LiveSandbox]) -> Kind | None:
        for blueprint in reversed(self.recent.values()) if self._settings.size else ():
            waking = self._settings.for_parked and _use(blueprint) in self._has_parked
            for kind, count in ((Kind(blueprint, True), int(waking)), (Kind(blueprint, False), self._settings.size)):
                if sum(kind.matches(live.kind) for live in spares) < count:
                    return kind
        return None


def _use(blueprint: Blueprint) -> Use:
    return blueprint.harness_id, blueprint.mount.path if blueprint.mount else ""
