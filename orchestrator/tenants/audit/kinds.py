"""The kinds of entry. A search refuses any other, since a misspelt one would find nothing."""

from typing import Literal, get_args

Kind = Literal[
    "api",
    "task_start",
    "task_end",
    "model_request",
    "model_call",
    "tool_call",
    "tool_calls_unrecorded",
    "egress",
    "egress_unrecorded",
    "approval_requested",
    "approval_decided",
    "approval_used",
    "command_start",
    "command_end",
    "port_forwarded",
    "file_changed",
    "memory_written",
    "sandbox_start",
    "sandbox_stop",
    "checkpoint_failed",
    "key_created",
    "key_revoked",
    "signed_in",
    "user_disabled",
    "user_enabled",
    "settings_reloaded",
    "tenant_erased",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
