"""Vertex AI's Claude and Gemini, and Google's OAuth service."""

import base64
import json
import re
import time
from functools import cache
from urllib.parse import parse_qsl, unquote

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from starlette.responses import JSONResponse

from tests.support.clouds.front import Front, Refused, waits

PROJECT, REGION = "made-up-project", "europe-west1"
ACCOUNT = f"fumehood@{PROJECT}.iam.gserviceaccount.com"
ROUTE = re.compile(
    rf"/(v1|v1beta1)/projects/{PROJECT}/locations/{REGION}/publishers/(anthropic|google)/models/([^/:]+):(\w+)"
)
BETAS = {
    *("claude-code-20250219", "computer-use-2025-01-24", "computer-use-2025-11-24", "context-1m-2025-08-07"),
    *("context-management-2025-06-27", "interleaved-thinking-2025-05-14", "tool-search-tool-2025-10-19"),
    *("thinking-binding-controls-2026-08-01", "thinking-display-updates-2026-08-18", "per-turn-control-2026-07-01"),
    "mid-conversation-system-clear-at-2026-08-21",
    *("web-search-2025-03-05", "mid-conversation-tool-changes-2026-07-01"),
}
VERSIONS = {"vertex-2023-10-16": "2023-06-01", "2026-10-21": "2026-10-21"}
COUNTED = {"contents", "systemInstruction", "tools", "generationConfig"}
GEMINI_FIELDS = COUNTED | {"safetySettings", "toolConfig", "labels", "cachedContent"}
STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


@cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


def _decoded(part):
    return base64.urlsafe_b64decode(part + "==")


class Vertex(Front):
    NAME, PLACE = "vertex", (("project", PROJECT), ("region", REGION))
    TOKEN_PATHS = re.compile("/token")

    def id_of(self, name):
        return f"{name}@20260101" if name.startswith("claude") else f"{name}-001"

    def settings(self, **changes):
        table = super().settings(**changes)
        for model in table["models"]:
            if not model["name"].startswith(("claude", "gemini")):
                model["wires"] = model["wires"] or ("anthropic", "gemini")
        return table

    def identity(self, key="known"):
        forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        account = {"type": "service_account", "project_id": PROJECT, "client_email": ACCOUNT}
        account |= {"private_key": private_key(key).private_bytes(*forms).decode(), "token_uri": f"{self.url}/token"}
        (path := self.folder / f"{key}-account.json").write_text(json.dumps(account))
        return {"credentials_file": str(path)}

    def pod_identity(self, token_file):
        account = {"type": "external_account", "audience": "//iam.googleapis.com/made-up-pool"}
        account |= {"subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "token_url": f"{self.url}/token"}
        (path := self.folder / "pool.json").write_text(
            json.dumps(account | {"credential_source": {"file": token_file}})
        )
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}

    def token(self, request, seen):
        form = dict(parse_qsl(seen.body.decode()))
        if form.get("subject_token") != self.pod_token:
            self._verify(form)
        return JSONResponse({"access_token": self.issue(), "expires_in": self.lifetime, "token_type": "Bearer"})

    def _verify(self, form):
        if form.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
            raise Refused(400, {"error": "unsupported_grant_type", "error_description": "Invalid grant_type"})
        signed, _, signature = form["assertion"].rpartition(".")
        try:
            known = private_key("known").public_key()
            known.verify(_decoded(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            raise Refused(400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}) from None
        claims = json.loads(_decoded(signed.partition(".")[2]))
        if claims["iss"] != ACCOUNT or claims["exp"] < time.time() or "auth/cloud-platform" not in claims["scope"]:
            raise Refused(400, {"error": "invalid_scope", "error_description": "Invalid OAuth scope or claims."})

    async def model(self, request, seen):
        def refused(status, message, **headers):
            error = {"error": {"code": status, "message": message, "status": STATUSES[status]}}
            return Refused(status, [error] if ":stream" in seen.path else error, **headers)

        token = seen.headers.get("authorization", "").removeprefix("Bearer ")
        has_key = seen.headers.get("x-goog-api-key") == self.key and "/publishers/google/" in seen.path and not token
        if not has_key and (token not in self.tokens or self.has_expired(token)):
            raise refused(401, "Request had invalid authentication credentials. Expected OAuth 2 access token.")
        route, body = ROUTE.fullmatch(seen.path), json.loads(seen.body)
        counting = route and route[3] == "count-tokens"
        if not route or not (name := self.names.get(body.get("model") if counting else unquote(route[3]))):
            raise refused(404, "Publisher Model was not found or your project does not have access to it.")
        if route[2] == "google":
            for field in body.keys() - (COUNTED if route[4] == "countTokens" else GEMINI_FIELDS):
                raise refused(400, f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.')
            body = {"generateContentRequest": body} if route[4] == "countTokens" else body
            return self.relay(await self.ask(request, f"/v1beta/models/{name}:{route[4]}?{request.url.query}", body))
        if request.url.query or route[4] != ("streamRawPredict" if body.get("stream") else "rawPredict"):
            raise refused(400, "The method does not fit the request.")
        betas = seen.headers.get("anthropic-beta", "")
        _check_claude(body, betas, counting)
        headers = {"anthropic_version": VERSIONS[body.pop("anthropic_version")], "anthropic_beta": betas}
        reply = await self.ask(request, "/v1/messages" + "/count_tokens" * counting, body | {"model": name}, **headers)
        if reply.status_code == 429:
            raise refused(429, reply.json()["error"]["message"], **waits(reply))
        return self.relay(reply)


def _check_claude(body, betas, counting):
    def invalid(message):
        return Refused(400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})

    if body.get("anthropic_version") not in VERSIONS:
        raise invalid("anthropic_version: Field required")
    if "model" in body and not counting:
        raise invalid("model: Extra inputs are not permitted")
    for beta in set(betas.split(",")) - BETAS - {""}:
        raise invalid(f"Unexpected value(s) `{beta}` for the `anthropic-beta` header.")
    if re.search(r'"cache_control": \{[^}]*"scope"', json.dumps(body)):
        raise invalid("cache_control.ephemeral.scope: Extra inputs are not permitted")
