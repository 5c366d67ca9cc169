"""Bedrock's InvokeModel and STS. Signatures and frames are made from AWS's specifications, without botocore."""

import base64
import hashlib
import hmac
import json
import re
import secrets
import struct
import time
import zlib
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote, unquote

from starlette.responses import JSONResponse, Response, StreamingResponse

from tests.support.clouds.front import Front, Refused, is_stream, waits

REGION = "eu-central-1"
ROLE = "arn:aws:iam::123456789012:role/fumehood"
AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=([0-9a-f]{64})")
FIELDS = {
    *("anthropic_version", "anthropic_beta", "max_tokens", "messages", "system", "stop_sequences", "temperature"),
    *("top_p", "top_k", "tools", "tool_choice", "thinking", "metadata", "output_config", "context_management"),
}
BETAS = {
    *("claude-code-20250219", "computer-use-2025-01-24", "computer-use-2025-11-24", "context-1m-2025-08-07"),
    *("context-management-2025-06-27", "effort-2025-11-24", "fine-grained-tool-streaming-2025-05-14"),
    *("interleaved-thinking-2025-05-14", "tool-search-tool-2025-10-19", "thinking-binding-controls-2026-08-01"),
    *("thinking-display-updates-2026-08-18", "mid-conversation-tool-changes-2026-07-01"),
    *("mid-conversation-output-config-2026-07-01", "mid-conversation-system-clear-at-2026-08-21"),
}
VERSIONS = {"bedrock-2023-05-31": "2023-06-01", "2026-10-21": "2026-10-21"}
EXCEPTIONS = {400: "Validation", 403: "AccessDenied", 429: "Throttling", 503: "ServiceUnavailable"}
STATUSES = {"invalid_request_error": 400, "rate_limit_error": 429, "overloaded_error": 503}


def frame(payload, **headers):
    encoded = b""
    for name, value in headers.items():
        name, value = f":{name.replace('_', '-')}".encode(), value.encode()
        encoded += bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
    payload = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(encoded) + len(payload), len(encoded))
    message += struct.pack(">I", zlib.crc32(message)) + encoded + payload
    return message + struct.pack(">I", zlib.crc32(message))


def framed(event):
    if event["type"] == "error":
        name = EXCEPTIONS.get(STATUSES.get(event["error"]["type"]), "InternalServer")
        kind = f"{name[0].lower()}{name[1:]}Exception"
        return frame({"message": event["error"]["message"]}, exception_type=kind, message_type="exception")
    if event["type"] == "message_stop":
        event = event | {"amazon-bedrock-invocationMetrics": {"invocationLatency": 9, "firstByteLatency": 3}}
    payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abcdefghijklmnop"}
    return frame(payload, event_type="chunk", content_type="application/json", message_type="event")


def refused(status, message, kind=None, **headers):
    kind = kind or EXCEPTIONS.get(status, "InternalServer")
    return Refused(status, {"message": message}, x_amzn_errortype=f"{kind}Exception", **headers)


class Bedrock(Front):
    NAME, PLACE = "bedrock", (("region", REGION),)
    TOKEN_PATHS = re.compile("/")

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.user = "AKIAMADEUP0000000000", f"made-up/secret+{secrets.token_hex(12)}"
        self.keys = {self.user[0]: (self.user[1], None)}  # By id: the secret, and the session's token.

    def id_of(self, name):
        return f"eu.anthropic.{name}-v1:0"

    def identity(self):
        """A profile that assumes a role. It is found under HOME, which has to be this front's folder."""
        (self.folder / ".aws").mkdir(exist_ok=True)
        (self.folder / ".aws/config").write_text(
            f"[profile user]\naws_access_key_id = {self.user[0]}\naws_secret_access_key = {self.user[1]}\n"
            f"[profile role]\nrole_arn = {ROLE}\nsource_profile = user\nendpoint_url = {self.url}\n"
        )
        return {"profile": "role"}

    def secrets(self):
        signatures = [call.headers.get("authorization", self.key)[-64:] for call in self.calls]
        return [*super().secrets(), *(secret for secret, _ in self.keys.values()), *signatures]

    def new_session(self):
        key_id = f"ASIA{secrets.token_hex(8).upper()}"
        secret, token = self.keys[key_id] = secrets.token_urlsafe(30), self.issue()
        expiry = datetime.fromtimestamp(self.tokens[token], UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {"AccessKeyId": key_id, "SecretAccessKey": secret, "SessionToken": token, "Expiration": expiry}

    def pod_identity(self, token_file):
        return {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": token_file, "AWS_ENDPOINT_URL_STS": self.url}

    def token(self, request, seen):
        form = dict(parse_qsl(seen.body.decode()))
        action = form["Action"]
        try:
            if action == "AssumeRole":
                self._verify(seen, "sts")
            elif (action, form["WebIdentityToken"]) != ("AssumeRoleWithWebIdentity", self.pod_token):
                raise refused(403, "The web identity token could not be validated.")
            if form["RoleArn"] != ROLE:
                raise refused(403, f"Not authorized to perform sts:{action}")
        except Refused as error:
            message = json.loads(error.response.body)["message"]
            inner = f"<Type>Sender</Type><Code>AccessDenied</Code><Message>{message}</Message>"
            return Response(f"<ErrorResponse><Error>{inner}</Error></ErrorResponse>", 403, media_type="text/xml")
        inner = "".join(f"<{name}>{value}</{name}>" for name, value in self.new_session().items())
        result = f"<{action}Result><Credentials>{inner}</Credentials></{action}Result>"
        return Response(f"<{action}Response>{result}</{action}Response>", media_type="text/xml")

    def _verify(self, seen, service):
        if not (given := AUTHORIZATION.fullmatch(seen.headers.get("authorization", ""))):
            raise refused(403, "Authorization header requires 'Credential' parameter.", "IncompleteSignature")
        key_id, scope, names, signature = given.groups()
        secret, token = self.keys.get(key_id, (None, None))
        if not secret or token != seen.headers.get("x-amz-security-token"):
            raise refused(403, "The security token included in the request is invalid.", "UnrecognizedClient")
        if token and self.has_expired(token):
            raise refused(403, "The security token included in the request is expired", "ExpiredToken")
        date = seen.headers["x-amz-date"]
        if scope != f"{date[:8]}/{REGION}/{service}/aws4_request":
            raise refused(403, "Credential should be scoped to a valid region and service.", "InvalidSignature")
        if abs(datetime.strptime(date, "%Y%m%dT%H%M%S%z").timestamp() - time.time()) > 300:
            raise refused(403, f"Signature expired: {date}", "InvalidSignature")
        if {"host", *(name for name in seen.headers if name.startswith("x-amz-"))} - set(names.split(";")):
            raise refused(403, "'Host' and each 'x-amz-' header must be a 'SignedHeader'.", "InvalidSignature")
        lines = "".join(f"{name}:{' '.join(seen.headers.get(name, '').split())}\n" for name in names.split(";"))
        canonical = "\n".join(["POST", quote(seen.path), "", lines, names, hashlib.sha256(seen.body).hexdigest()])
        to_sign = "\n".join(["AWS4-HMAC-SHA256", date, scope, hashlib.sha256(canonical.encode()).hexdigest()])
        digest = f"AWS4{secret}".encode()
        for part in (*scope.split("/"), to_sign):
            digest = hmac.digest(digest, part.encode(), "sha256")
        if digest.hex() != signature:
            message = (
                "The request signature we calculated does not match the signature you provided.\n\n"
                f"The Canonical String for this request should have been\n'{canonical}'\n\n"
                f"The String-to-Sign should have been\n'{to_sign}'\n"
            )
            raise refused(403, message, "InvalidSignature")

    async def model(self, request, seen):
        if not seen.headers.get("authorization", "").startswith("Bearer "):
            self._verify(seen, "bedrock")
        elif seen.headers["authorization"] != f"Bearer {self.key}":
            raise Refused(403, {"Message": "Authentication failed: Please make sure your API Key is valid."})
        route = re.fullmatch(r"/model/([^/]+)/(invoke|invoke-with-response-stream|count-tokens)", seen.path)
        if not route or request.url.query:
            raise refused(404, "Unknown operation", "UnknownOperation")
        body, counting = json.loads(seen.body), route[2] == "count-tokens"
        if counting:
            body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
        if not (name := self.names.get("eu." * counting + unquote(route[1]))):
            raise refused(400, "The provided model identifier is invalid.")
        _check(body)
        headers = {"anthropic_version": VERSIONS[body.pop("anthropic_version")]}
        headers["anthropic_beta"] = ",".join(body.pop("anthropic_beta", []))
        if counting:
            del body["max_tokens"]
        else:
            body["stream"] = route[2] != "invoke"
        reply = await self.ask(request, "/v1/messages" + "/count_tokens" * counting, body | {"model": name}, **headers)
        if is_stream(reply):
            return StreamingResponse(self._frames(reply), media_type="application/vnd.amazon.eventstream")
        if reply.is_error:
            said = reply.json()["error"]["message"]
            said = "Input is too long for requested model." if "prompt is too long" in said else said
            raise refused(503 if reply.status_code == 529 else reply.status_code, said, **waits(reply))
        return JSONResponse({"inputTokens": reply.json()["input_tokens"]}) if counting else self.relay(reply)

    async def _frames(self, reply):
        async for raw in self.events(reply):
            if (event := json.loads(raw.partition(b"data:")[2]))["type"] != "ping":
                yield framed(event)


def _check(body):
    def invalid(message):
        return refused(400, f"The model returned the following errors: {message}")

    for name in body.keys() - FIELDS:
        raise invalid(f"{name}: Extra inputs are not permitted")
    for name in {"anthropic_version", "max_tokens", "messages"} - body.keys():
        raise invalid(f"{name}: Field required")
    if body["anthropic_version"] not in VERSIONS:
        raise invalid(f"Invalid API version: {body['anthropic_version']}")
    if not set(body.get("anthropic_beta", [])) <= BETAS:
        raise invalid("invalid beta flag")
    if body["max_tokens"] <= body.get("thinking", {}).get("budget_tokens", 0):
        raise invalid("`max_tokens` must be greater than `thinking.budget_tokens`")
    if re.search(r'"cache_control": \{[^}]*"scope"', json.dumps(body)):
        raise invalid("cache_control.ephemeral.scope: Extra inputs are not permitted")
