"""A hash table of places in a buffer, which takes four bytes a slot where a dict would take two objects an entry."""

from array import array
from collections.abc import Callable, Sequence


class Table:
    """It is filled when first searched. Python salts its hashes, so a sandbox cannot choose keys that collide."""

    def __init__(self, places: Sequence[int], key_at: Callable[[int], bytes]) -> None:
        self._places = places
        self._key_at = key_at
        self._mask = (1 << (2 * len(places)).bit_length()) - 1
        self._slots: Sequence[int] = ()  # Each is a place plus one, or 0.

    def find(self, key: bytes) -> int | None:
        """The last place that has this key."""
        slots = self._slots = self._slots or self._filled()
        slot = hash(key) & self._mask
        while found := slots[slot]:
            if self._key_at(found - 1) == key:
                return found - 1
            slot = (slot + 1) & self._mask
        return None

    def _filled(self) -> Sequence[int]:
        mask, key_at = self._mask, self._key_at
        slots = array("I", [0]) * (mask + 1)
        for place in self._places:
            slot = hash(key := key_at(place)) & mask
            while (found := slots[slot]) and key_at(found - 1) != key:
                slot = (slot + 1) & mask
            slots[slot] = place + 1
        return slots
