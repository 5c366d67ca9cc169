"""Gets a turn as far as its prompt. Nothing has reached the model yet, so all of this can be tried again."""

import asyncio
from contextlib import ExitStack

from orchestrator.harnesses.interface import Prompt
from orchestrator.protocol.redaction import Redactor
from orchestrator.sessions.blueprint import Blueprint
from orchestrator.sessions.cli import Cli
from orchestrator.sessions.live import LiveSandbox, Services
from orchestrator.store.tables import SessionRow
from orchestrator.tasks import attachments, briefing, repository
from orchestrator.tasks.journal import Journal
from orchestrator.tasks.plan import Plan
from orchestrator.tasks.records import turns_of


def prompt_at_once(plan: Plan, live: LiveSandbox, blueprint: Blueprint, undo: ExitStack) -> Cli | None:
    """Most turns need nothing prepared, and the transaction that admits them can store their prompt too.

    Returns the CLI that holds the prompt back until its `release`.
    """
    knows_the_past = bool(live.conversation) if live.session_id else plan.number == 1
    if plan.attachments or plan.repository or not knows_the_past or not (cli := live.ready_cli(blueprint)):
        return None
    undo.callback(cli.undo_point())
    prompt = Prompt(plan.text, plan.model, briefing.context(plan.notes), plan.instructions)
    live.note_missing(cli.prompt(prompt))
    return cli


async def prepare(
    services: Services, journal: Journal, live: LiveSandbox, session: SessionRow, blueprint: Blueprint
) -> Prompt:
    store, plan, progress = services.store, journal.plan, journal.progress
    await live.bring_files(session, blueprint)
    if plan.repository and "base" not in (session.repository or {}):
        await repository.bring_in(services, live, blueprint, plan.repository)
        session = await store.db.read(lambda tx: tx.get_one(SessionRow, plan.session_id))
    files = plan.attachments and await asyncio.to_thread(attachments.named, store.blobs, session, plan.attachments)
    await attachments.deliver(store.blobs, live, files, progress)
    await live.make_ready(blueprint)
    secrets = store.unseal(session.sealed_answers)
    live.redactor = Redactor(secrets.values(), progress.held_back)
    if secrets:
        await live.sandbox.put({briefing.secret_path(name): (text.encode(), 0o600) for name, text in secrets.items()})
    notes = [*plan.notes, *briefing.attached(files)]
    if live.conversation is None and plan.number > 1:
        earlier = await store.db.read(lambda tx: turns_of(tx, session.id, plan.number - 1))
        # Twice what may be imported, since the transcript's own notation takes room too.
        transcript, left_out = briefing.transcript(earlier, 2 * services.settings.limits.history_bytes)
        notes.insert(0, transcript)
        if left_out:
            progress.metadata["fumehood_turns_left_out"] = left_out
    images = await attachments.images(store.blobs, plan.attachments)
    return Prompt(plan.text, plan.model, briefing.context(notes), plan.instructions, images)
