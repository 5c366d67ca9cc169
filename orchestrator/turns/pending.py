"""A task that is being admitted: its plan, its first Response, and the rows that record it."""

import json
import re
import time
from itertools import chain, islice

from orchestrator.adapters import new_adapter
from orchestrator.gateway.interface import Offer
from orchestrator.harnesses import vendors
from orchestrator.harnesses.blueprints import HarnessBlueprint
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.redaction import Redactor
from orchestrator.protocol.response import OWN_METADATA, new_response
from orchestrator.protocol.task import Task
from orchestrator.protocol.validation import invalid
from orchestrator.sessions.attachments import Attached, record_copies
from orchestrator.sessions.inheritance import Inheritance
from orchestrator.sessions.repository import Repository
from orchestrator.settings.limits import Limits
from orchestrator.store import audit_content, leases, responses, sessions
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import FileRow, ResponseRow, SessionRow
from orchestrator.tenants.actors import Action
from orchestrator.turns import briefing
from orchestrator.turns.inputs import TurnInput
from orchestrator.turns.plan import LEFT_OUT, Json, Plan

# A text has at least about as many tokens as it has of these, whatever the tokenizer. Most have far more.
_TOKEN = re.compile(r"\w{1,12}")
_AS_A_FILE = "Send the bulk of it as an input_file, which the agent can read in parts."


class PendingTurn:
    def __init__(
        self,
        limits: Limits,
        task: Task,
        session: SessionRow,
        blueprint: HarnessBlueprint,
        given: TurnInput,
        scripted: bool,
    ) -> None:
        self.task = task
        self.session = session
        self.model = task.model or blueprint.setup.model
        self.history = task.history
        self.answer_format = task.request.text.wanted if task.request.text else None
        self.offers: dict[str, Offer] = {}
        self.inherited = Inheritance()
        self.attached: list[Attached] = []
        self.copies: dict[str, FileRow] = {}  # Of the uploads that move into the session.
        self.repository: Repository | None = None
        self.left_out: list[Json] = []  # What the provider refused in earlier turns.
        self.blueprint = blueprint
        self._received_at = time.time()
        self._given = given
        self._scripted = scripted
        self._ignored = list(task.ignored)
        self._instructions = "\n\n".join(filter(None, task.instructions))
        self.approval_rules = [*blueprint.config.approvals, *(task.request.fumehood_approvals or ())]
        request, unsupported = task.request, blueprint.profile.unsupported
        self._seconds = request.timeout_seconds or blueprint.config.timeout_seconds or limits.turn_seconds
        if (request.timeout_seconds or 0) > limits.max_turn_seconds:
            message = f"timeout_seconds may be at most {limits.max_turn_seconds} (limits.max_turn_seconds)."
            raise invalid("timeout_seconds", message)
        for image in (attachment for attachment in task.attachments if attachment.is_image and "images" in unsupported):
            raise invalid(image.param, f"{blueprint.base} cannot take images: send it as an input_file.")
        if self._instructions and "instructions" in unsupported:
            self._ignored.append("instructions")
            self._instructions = ""
        vendors.require_enforceable(blueprint, blueprint.config, request)
        _require_fit(given.text, self._instructions, self.model, blueprint)
        if self.history and (request.previous_response_id or task.history_bytes > limits.history_bytes):
            self._ignored.append("input.history")
            self.history = []

    def plan(self, action: Action, *, is_queued: bool = False) -> Plan:
        request, now, environment = self.task.request, time.time(), self.blueprint.environment
        response = new_response(
            new_id("resp"),
            int(now),
            self.model,
            request.previous_response_id,
            request.store is not False,
            self._metadata(),
        )
        if request.background:
            response["background"] = True
        if self.answer_format:
            response["text"] = {"format": self.answer_format}
        if effort := (request.reasoning and request.reasoning.effort) or self.blueprint.config.reasoning_effort:
            response["reasoning"] = {"effort": effort, "applied": "default"}
        return Plan(
            effort=effort,
            traceparent=action.traceparent,
            received_at=self._received_at,
            key_id=action.key_id,
            key=action.key,
            user=action.user,
            reaches_all=action.reach.user is None,
            response=response,
            tenant=self.session.tenant,
            session_id=self.session.id,
            number=self.session.turns + 1,
            text=self._given.text,
            notes=[
                *self._given.notes,
                *([environment.note] if environment else []),
                *briefing.typed(self.answer_format),
            ],
            environment=environment,
            instructions=self._instructions,
            attachments=self.attached,
            repository=self.repository,
            check=request.fumehood_check or "",
            has_tools=request.fumehood_tools is not False,
            approval_rules=self.approval_rules,
            deadline=now + self._seconds,
            queued_at=now if is_queued else None,
            max_step=request.max_step or self.blueprint.config.max_step,
            max_output_tokens=request.max_output_tokens,
            max_cost_usd=request.fumehood_max_cost_usd,
        )

    def response_row(self, store: Store, plan: Plan, idempotency_key: str | None) -> ResponseRow:
        """Made ahead of the transaction, since every other write would wait for a long input."""
        redact = Redactor(self._secrets(store).values()).text
        text = redact(plan.text)
        for item in self.task.items:
            for part in (item, *item.get("content", ())):
                part.update({key: redact(part[key]) for key in ("text", "note", "answer") if key in part})
        return ResponseRow(
            id=plan.id,
            tenant=plan.tenant,
            user=plan.user,
            session_id=self.session.id,
            number=plan.number,
            created_at=plan.response["created_at"],
            idempotency_key=idempotency_key,
            size=len(text.encode()) + sum(len(json.dumps(each)) + 2 for each in (*self.task.items, plan.response)),
            unstored=not plan.response["store"],
            user_text=text,
            input_items=self.task.items,
            body=plan.response,
        )

    def record(self, tx: Transaction, store: Store, plan: Plan, response: ResponseRow, *, is_new: bool) -> None:
        session, is_stored = self.session, plan.response["store"]
        if response.idempotency_key and responses.with_key(tx, session.tenant, response.idempotency_key):
            raise UhpError("idempotency_key_reused", "Another replica has admitted this request.")
        if is_new and not self.inherited.is_staged:
            leases.create(tx, session.id, store.boot)
        elif sessions.pending_erasure(tx, session.id) == "responses":
            raise UhpError("session_busy", "A response of the session is being deleted: try again.")
        changes = {
            **({} if session.title or not is_stored else {"title": sessions.title_of(response.user_text)}),
            "unstored_since": session.unstored_since or (None if is_stored else plan.response["created_at"]),
            "status": "in_progress",
            "updated_at": plan.response["created_at"],
            "turns": plan.number,
            "question": None,
            "resumable_id": None,
            "environment": plan.environment and plan.environment.id,
            "environment_version": plan.environment and plan.environment.version,
            "sealed_answers": store.seal(self._secrets(store)) if self._given.secrets else session.sealed_answers,
        }
        if plan.repository:
            changes["repository"] = {"url": plan.repository.url or None, "ref": plan.repository.ref or None}
        if self.inherited.is_staged:
            changes |= {"expired": False, "erasure": None}
        session.sqlmodel_update(changes)
        sessions.save(tx, session, changes)
        if self._given.secrets:
            audit_content.note_secrets(tx, session.id, session.sealed_answers)
        sessions.add_content(tx, session, [response])
        self.inherited.record(tx, session)
        record_copies(tx, session, self.copies)

    def _secrets(self, store: Store) -> dict[str, str]:
        return store.unseal(self.session.sealed_answers) | self._given.secrets

    def _metadata(self) -> Json:
        request, blueprint = self.task.request, self.blueprint
        sent = (request.metadata and request.metadata.model_extra) or {}
        own = [key for key in sent if key in OWN_METADATA or key.startswith("fumehood_")]
        added = {
            "session_id": self.session.id,
            "harness_id": blueprint.harness_id,
            "environment": blueprint.environment and blueprint.environment.id,
            "environment_version": blueprint.environment and blueprint.environment.version,
            "memory": self.task.memory,
            "ignored_fields": [*self._ignored, *(f"metadata.{key}" for key in own)],
            "branched_from": request.branch and request.previous_response_id,
            "voided_input_requests": self._given.voided,
            LEFT_OUT: self.left_out,
            "fumehood_scripted_model": self._scripted,
            "fumehood_unenforced": vendors.unenforced(blueprint.profile),
            "fumehood_instructed_tools": blueprint.instructed_tools,
            "fumehood_unavailable_mcp_servers": [
                {"name": name, "reason": reason} for name, reason in blueprint.refused_servers.items()
            ],
        }
        kept = {key: value for key, value in sent.items() if key not in own}
        return kept | {key: value for key, value in added.items() if value}


def _require_fit(text: str, instructions: str, model: str, blueprint: HarnessBlueprint) -> None:
    """Refuses only a prompt that cannot work. One that might fit is left for the provider to judge."""
    if (limit := new_adapter(blueprint.profile).max_prompt_chars) and len(text) > limit:
        message = f"The prompt has {len(text)} characters, and {blueprint.base} takes at most {limit}."
        raise invalid("input", f"{message} {_AS_A_FILE}")
    declared = blueprint.setup.declared.get(model)
    if declared and (window := declared.context_window) and len(text) + len(instructions) > window:
        tokens = chain(_TOKEN.finditer(text), _TOKEN.finditer(instructions))
        if any(islice(tokens, window, None)):
            message = f"The prompt is longer than the {window} tokens that {model} takes (its context_window)."
            raise invalid("input", f"{message} {_AS_A_FILE}")
