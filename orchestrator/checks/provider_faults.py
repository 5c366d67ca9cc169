"""What an operator should set for each way in which a provider can fail. It names settings, never their values."""

import re
from dataclasses import dataclass

from orchestrator.settings.clouds import Cloud
from orchestrator.settings.server import Settings

_ABOUT_THE_MODEL = r"404: model:|(invalid|unknown) model|(model(?! provider)|deployment).*(not found|not exist|invalid)"
_UNKNOWN_MODEL = "It does not know the model, or this account may not use it. Correct its name or id in {models}."
_ABOUT_TOOLS = r"(support|require).{0,40}\btool|\btool.{0,80}(support|require)"
_NO_TOOLS = (
    "This model takes no tools on the wire {wire}. In {models}, give it only the wires on which it does, or choose "
    "another model. A server of your own may need a flag for tools."
)
_REFUSED = "The credential was refused. Check {credential}."
_ADDRESS = "Check {base_url}{form}."
_WAIT = "A real task waits for up to {retry_seconds:g} seconds, but this check does not: try again later."
# The gateway's reasons; what the message must hold, since providers share few error codes; the advice. The first
# row that fits is taken.
_REMEDIES = (
    ("not_allowed", r"anthropic-workspace-id", "Set {workspace} to the id of the workspace that the key is to act in."),
    ("not_allowed unreachable", "gave no credential", "Check {credential}, and that its token service can be reached."),
    ("not_allowed", r"HTTP 403", "Check {credential}, and that its account may use this model from this place."),
    ("not_allowed", "", _REFUSED),
    ("request_refused", "No connected db", _REFUSED),  # LiteLLM's answer to any key but its master key.
    ("quota_spent", "", "The account's quota or credit is spent. Raise it with the provider, or change {credential}."),
    ("unreachable", "certificate", "If a private authority signs it, set gateway.ca_file. If not, check {base_url}."),
    ("unreachable", "", _ADDRESS + " If the server needs a proxy to reach it, set gateway.proxy."),
    (
        "request_refused not_found server_error",
        r"(support|require)\w*.{0,40}\btool|\btool.{0,60}(support|require)",
        _NO_TOOLS,
    ),
    ("request_refused", r"context|too long", "The CLI's prompt does not fit. Give the model a larger context window."),
    ("request_refused not_found", _ABOUT_THE_MODEL, _UNKNOWN_MODEL),
    ("not_found", "", _ADDRESS + " If that is right, check {wires} and {models}."),
    ("request_refused", r"HTTP 405", _ADDRESS),
    ("request_refused", "", "It does not take what {base} sends. Try another base or model."),
    ("redirected", "", _ADDRESS + " A redirect is never followed."),
    ("busy", r"HTTP 429", "This is a rate limit. " + _WAIT),
    ("busy", "", "It is overloaded. " + _WAIT),
    ("server_error", "", "The fault is at the provider. Try again later, or read its log if it is yours."),
    ("silent", "", "If the model is that slow, as one on a CPU can be, raise gateway.silence_seconds."),
    ("cut", "format", _ADDRESS + " If that is right, check {wires}."),
    ("cut", "", "Try again. If it lasts, look for a proxy on the way that closes long replies."),
    ("no_call", "", "An agent needs tools. Choose another model, or give your own server a chat template for tools."),
    ("unfinished", "", "The provider answers, but this model did not end a small task. Try another with --model."),
)


@dataclass(frozen=True, slots=True)
class Remedies:
    settings: Settings
    name: str  # The provider's.
    tenant: str

    def setting(self, key: str) -> str:
        return f"providers.{self.name}.{key}" if self.name in self.settings.providers else f"{self.name}_{key}"

    @property
    def _cloud(self) -> Cloud | None:
        return self.settings.all_providers()[self.name].cloud

    @property
    def key(self) -> str:
        tenant = self.settings.tenants[self.tenant]
        if self.name in tenant.provider_keys or tenant.own_keys_only:
            return f"tenants.{self.tenant}.provider_keys.{self.name}"
        if self._cloud and self._cloud.identity:
            return self.setting(self._cloud.identity)
        key = self.setting("api_key")
        return f"{key} (FUMEHOOD_{key.replace('.', '__').upper()})"

    def of(self, reason: str, message: str, base: str) -> str:
        wire, is_own = self.settings.bases[base].wire, self.name in self.settings.providers
        address = self.setting("base_url")
        form = ", which usually ends in /v1" if wire in ("responses", "chat") else ", which ends before /v1"
        if cloud := self._cloud:
            address, form = " and ".join(self.setting(f"{cloud.NAME}.{key}") for key in cloud.PLACE), ", or base_url"
        fitting = (
            advice
            for reasons, words, advice in _REMEDIES
            if reason in reasons.split() and re.search(words, message, re.IGNORECASE)
        )
        return next(fitting, "Try again, or try another model with --model.").format(
            base=base,
            wire=wire,
            credential=self.key,
            base_url=address,
            form=form,
            models=self.setting("models"),
            wires=self.setting("wires") if is_own else f"that it speaks the wire {wire}",
            workspace=self.setting("headers.anthropic-workspace-id" if is_own else "workspace_id"),
            retry_seconds=self.settings.gateway.retry_seconds,
        )
