"""Every write of a record, for people and agents alike."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from orchestrator.memories import facts, files
from orchestrator.memories.changes import Changes, Request
from orchestrator.memories.files import Copy
from orchestrator.memories.reader import Reader
from orchestrator.memories.records import CONTRADICTS, no_such_record, words_of
from orchestrator.memories.tree import PROVIDER
from orchestrator.protocol.answers.common import Json
from orchestrator.protocol.answers.memories import Record, RecordList
from orchestrator.protocol.errors import UhpError, too_large
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.memory import Episode, Observation, RecordChange, RecordWrite, refused
from orchestrator.store import memory_records as stored
from orchestrator.store.database import Transaction
from orchestrator.store.responses import find_file
from orchestrator.store.tables import FileRow
from orchestrator.store.tables.memories import VersionRow

EPISODE = "episode"
PART_BYTES = 64 * 1024
EPISODE_COST_BYTES = 8 * 1024  # Storing one takes about as long as indexing this much.
Copies = dict[str, dict[str, Copy]]  # By record, and then by file.


class Writer(Changes):
    async def remember(self, memory_id: str, body: RecordWrite) -> Record:
        record_id = new_id("hrec")
        if self._member.is_agent and body.type == EPISODE:
            raise _not_for_agents("write an episode")

        def change(reader: Reader, copies: Copies) -> Json:
            tx, row = reader.tx, self._new(memory_id, record_id, body)
            row.type, row.title, row.refers_to = body.type, body.title or None, _links(body)
            self._check(row, copies[record_id])
            placed = facts.place(tx, row, self._may_change, self._limits)
            row = _add(tx, row, copies[record_id])
            stamp = {"kind": "provider", "id": PROVIDER, "on_behalf_of": self._member.principal}
            for other in placed.ends:
                _add(tx, _changed(other, valid_to=row.starts_at, written_by=stamp), {})
            effects = {"closed": [each.record_id for each in placed.ends], "conflicts": placed.conflicts}
            return self._written(tx, "remember", row, **(effects if facts.holds_one(row) else {}))

        return (
            await self._write(
                self._request("remember", memory_id, body=body), memory_id, {record_id: body.content}, change
            )
        )[0]

    async def revise(self, memory_id: str, record_id: str, body: RecordChange) -> Record:
        def change(reader: Reader, copies: Copies) -> Json:
            old = self._to_change(reader, memory_id, record_id)
            if old.status != "active":
                raise refused(None, "The record has been forgotten: remember it anew.")
            if EPISODE in (old.type, body.type):
                raise UhpError(
                    "memory_unsupported", "An episode is kept as it happened: it can be forgotten or erased."
                )
            changes = body.model_dump(exclude_unset=True, exclude={"references"})
            row = _changed(old, **changes.pop("time", {}), **changes, written_by=self._member.stamp)
            row.by_person = old.by_person or not self._member.is_agent
            if "references" in body.model_fields_set:
                seen = reader.records_as_of().readable(each["record_id"] for each in old.refers_to)
                kept = [each for each in old.refers_to if each["rel"] == CONTRADICTS or each["record_id"] not in seen]
                row.refers_to = [each for each in _links(body) if each not in kept] + kept
            self._check(row, files.copies_in(old) | copies[record_id])
            return self._written(reader.tx, "revise", _add(reader.tx, row, copies[record_id]))

        request = self._request("revise", memory_id, record_id, body=body)
        return (await self._write(request, memory_id, {record_id: body.content}, change))[0]

    async def forget(self, memory_id: str, record_id: str) -> Record:
        def change(reader: Reader) -> Json:
            reader.tree.require(memory_id, "write")
            row = self._to_change(reader, memory_id, record_id)
            return self._written(reader.tx, "forget", stored.forget(reader.tx, row) if row.status == "active" else row)

        return (await self._once(self._request("forget", memory_id, record_id), change, self._show))[0]

    async def observe(self, memory_id: str, body: Observation) -> RecordList:
        """A few at a time, so that other writes can come between. All are judged first, but for their files."""

        def split() -> list[dict[str, Episode]]:
            parts: list[dict[str, Episode]] = []
            room = 0
            for episode in body.episodes:
                self._check(row := self._new(memory_id, new_id("hrec"), episode))
                if (cost := _size_of(row) + EPISODE_COST_BYTES) > room:
                    parts.append({})
                    room = PART_BYTES
                parts[-1][row.record_id], room = episode, room - cost
            return parts

        def change(episodes: dict[str, Episode], reader: Reader, copies: Copies) -> Json:
            rows = [self._episode(memory_id, key, episode, copies[key]) for key, episode in episodes.items()]
            return self._add_episodes(reader.tx, rows, copies)

        data = []
        for number, episodes in enumerate(await asyncio.to_thread(split)):
            request = self._request("observe", memory_id, body=body, part=number)
            contents = {key: episode.content for key, episode in episodes.items()}
            data += await self._write(request, memory_id, contents, partial(change, episodes))
        return {"object": "list", "data": data, "next": None}

    def observe_in(self, tx: Transaction, memory_id: str, body: Observation, session_id: str, response_id: str) -> None:
        """A turn's episodes, which are erased with it. A refusal comes before any change."""
        self._reader(tx).tree.require(memory_id, "write")
        rows = [self._episode(memory_id, new_id("hrec"), episode, {}, response_id) for episode in body.episodes]
        if self._account.storage_left_in(tx) <= sum(map(_size_of, rows)):
            raise self._account.storage_refusal()
        self._add_episodes(tx, [_changed(row, session_id=session_id, response_id=response_id) for row in rows], {})

    def _new(self, memory_id: str, record_id: str, body: Episode) -> VersionRow:
        return VersionRow(
            tenant=self._tenant,
            memory_id=memory_id,
            record_id=record_id,
            type=EPISODE,
            content=body.content,
            attributes=body.attributes,
            valid_from=body.time.valid_from,
            valid_to=body.time.valid_to,
            written_by=dict(self._member.stamp),
            by_person=not self._member.is_agent,
        )

    def _episode(
        self, memory_id: str, record_id: str, body: Episode, copies: dict[str, Copy], turn: str = ""
    ) -> VersionRow:
        row = self._new(memory_id, record_id, body)
        self._check(row, copies)
        row.digest = self._digest([row.content, row.attributes, row.valid_from, row.valid_to, turn])
        if row.valid_from is None:
            row.valid_from = time.time_ns() // 1000
        return row

    def _add_episodes(self, tx: Transaction, rows: Sequence[VersionRow], copies: Copies) -> Json:
        kept = [
            stored.episode(tx, row.memory_id, row.digest or "") or _add(tx, row, copies.get(row.record_id, {}))
            for row in rows
        ]
        self._audit(tx, "observe", rows[0].memory_id, records=[row.record_id for row in kept])
        return {"versions": [[row.record_id, row.version] for row in kept]}

    def _may_change(self, row: VersionRow) -> bool:
        """A memory lets one session influence another, so an agent changes only what agents stated."""
        return not (self._member.is_agent and (row.by_person or row.standing or row.type == EPISODE))

    def _to_change(self, reader: Reader, memory_id: str, record_id: str) -> VersionRow:
        if not self._may_change(row := reader.records_as_of().find(memory_id, record_id)):
            raise _not_for_agents("change a standing record, an episode, or a record that a person wrote")
        return row

    def _check(self, row: VersionRow, copies: dict[str, Copy] | None = None) -> None:
        """Judges a version as it will be stored, and fills in what follows from it."""
        row.standing = row.attributes.get("standing") is True
        if row.standing and self._member.is_agent:
            raise _not_for_agents("write a standing record")
        if copies is not None:
            files.complete(row, copies)
        if not (row.title or row.content):
            raise refused("content", "A record needs a title or content.")
        for rel in ("subject", "object"):
            if sum(each["rel"] == rel for each in row.refers_to) > 1:
                raise refused("references", f"A record may have only one {rel}.")
        if _size_of(row) > self._limits.memory_record_bytes:
            raise too_large("A record", self._limits.memory_record_bytes, "memory_record_bytes")
        facts.identify(row, self._digest)
        if row.valid_from is not None and row.valid_to is not None and row.valid_to < row.valid_from:
            raise refused("time", "time.valid_to is before the record became true.")

    def _written(self, tx: Transaction, operation: str, row: VersionRow, **effects: list[str]) -> Json:
        self._audit(tx, operation, row.memory_id, record=row.record_id, version=row.version, **effects)
        return {"operation": operation, "versions": [[row.record_id, row.version]], **effects}

    def _show(self, reader: Reader, result: Json) -> list[Record]:
        """One who may write and not read must not learn what a record says by changing it."""
        rows = [stored.version(reader.tx, self._tenant, *each) for each in result["versions"]]
        if not all(row and reader.privileges(row.memory_id) for row in rows):  # Of a repeat.
            raise no_such_record()
        records = reader.records_as_of().views([*filter(None, rows)])
        for record in records:
            if "closed" in result:
                record["closed"], record["conflicts"] = result["closed"], result["conflicts"]
            if result.get("operation") in ("revise", "forget") and "read" not in reader.privileges(record["memory_id"]):
                record.pop("title", None)
                record["content"], record["attributes"], record["references"] = [], {}, []
        return records

    async def _write(
        self,
        request: Request | None,
        memory_id: str,
        contents: dict[str, list[Json]],
        change: Callable[[Reader, Copies], Json],
    ) -> list[Record]:
        """Copies the files that each record's content names, and removes the copies that the change does not use."""
        copies: Copies = {record_id: {} for record_id in contents}
        used: list[str] = []

        def checked(reader: Reader) -> Json:
            reader.tree.require(memory_id, "write")
            result = change(reader, copies)
            used[:] = (record_id for record_id, _ in result["versions"])
            return result

        async def remove_unused() -> None:
            for record_id, made in copies.items():
                if made and record_id not in used:
                    await asyncio.to_thread(self._store.blobs.remove, record_id, [each.blob for each in made.values()])

        try:
            if any(map(files.named_in, contents.values())):
                wanted = await self._store.db.read(lambda tx: self._to_copy(tx, request, memory_id, contents))
                for record_id, file in wanted:
                    copies[record_id][file.id] = await asyncio.to_thread(files.copy, self._store.blobs, record_id, file)
            records = await self._once(request, checked, self._show)
        except UhpError:
            used.clear()
            await remove_unused()
            raise
        await remove_unused()
        return records

    def _to_copy(
        self, tx: Transaction, request: Request | None, memory_id: str, contents: dict[str, list[Json]]
    ) -> list[tuple[str, FileRow]]:
        if self._earlier(tx, request) is not None:
            return []
        self._reader(tx).tree.require(memory_id, "write")
        if not (reach := self._member.reach):
            raise _not_for_agents("add a file")
        wanted = []
        for record_id, content in contents.items():
            old = stored.get(tx, self._tenant, record_id)
            if old and old.memory_id != memory_id:
                raise no_such_record()
            new = (each for each in files.named_in(content) if not (old and each in old.blobs))
            wanted += [(record_id, find_file(tx, reach, each, "content")) for each in new]
        if (size := sum(file.size for _, file in wanted)) > self._limits.upload_bytes:
            raise too_large("The files of one write", self._limits.upload_bytes, "upload_bytes", "content")
        if size > self._account.storage_left_in(tx):
            raise self._account.storage_refusal()
        return wanted


def _links(body: RecordWrite) -> list[Json]:
    pairs = dict.fromkeys((each.rel, each.record_id) for each in body.references if each.available)
    return [{"rel": rel, "record_id": record_id} for rel, record_id in pairs]


def _size_of(row: VersionRow) -> int:
    whole = [row.title, row.content, row.attributes, row.refers_to]
    try:
        return len(json.dumps(whole, ensure_ascii=False, separators=(",", ":")).encode())
    except UnicodeEncodeError:
        raise refused(None, "The record holds half a surrogate pair.") from None


def _changed(row: VersionRow, **changes: Any) -> VersionRow:
    return VersionRow(**row.model_dump() | changes)


def _add(tx: Transaction, row: VersionRow, copies: dict[str, Copy]) -> VersionRow:
    try:
        return stored.add(tx, row, words_of(row), {each.blob: each.file["bytes"] for each in copies.values()})
    except stored.TooManyWords:
        raise refused("content", "The record has too many different words to be searched: split it.") from None


def _not_for_agents(what: str) -> UhpError:
    return UhpError("memory_forbidden", f"An agent may not {what}.")
