"""Azure OpenAI's v1 API, and Microsoft Entra ID."""

import json
import re
from urllib.parse import parse_qsl

from starlette.responses import JSONResponse

from tests.support.clouds.front import Front, Refused

TENANT, CLIENT = "00000000-0000-0000-0000-00000000000a", "00000000-0000-0000-0000-00000000000b"
SECRET = "made~up.client_secret-0123456789"
SCOPES = ("https://ai.azure.com/.default", "https://cognitiveservices.azure.com/.default")
ROUTES = ("/openai/v1/responses", "/openai/v1/chat/completions")
# Azure opens a chat stream with the verdict of its content filter.
FILTERED = {"id": "", "object": "", "created": 0, "model": "", "choices": []}
FILTERED["prompt_filter_results"] = [{"prompt_index": 0, "content_filter_results": {}}]


def refused(status, code, message):
    return Refused(status, {"error": {"code": code, "message": message}})


class Azure(Front):
    NAME, PLACE = "azure", ()
    TOKEN_PATHS = re.compile(rf"/{TENANT}/.*")

    def id_of(self, name):
        return f"deployment-of-{name}"

    def identity(self):
        return {"tenant_id": TENANT, "client_id": CLIENT, "client_secret": SECRET, "authority": self.url}

    def pod_identity(self, token_file):
        found = {"TENANT_ID": TENANT, "CLIENT_ID": CLIENT, "AUTHORITY_HOST": self.url}
        found |= {"FEDERATED_TOKEN_FILE": token_file, "TOKEN_CREDENTIALS": "WorkloadIdentityCredential"}
        return {f"AZURE_{name}": value for name, value in found.items()}

    def secrets(self):
        return [*super().secrets(), SECRET]

    def token(self, request, seen):
        tenant = f"{self.url}/{TENANT}"
        if seen.path.endswith("/v2.0/.well-known/openid-configuration"):
            found = {f"{name}_endpoint": f"{tenant}/oauth2/v2.0/{name}" for name in ("token", "authorization")}
            return JSONResponse(found | {"issuer": f"{tenant}/v2.0"})
        form = dict(parse_qsl(seen.body.decode()))
        is_known = form.get("client_secret") == SECRET or form.get("client_assertion") == self.pod_token
        if (form["grant_type"], form["client_id"]) != ("client_credentials", CLIENT) or not is_known:
            # Entra does not quote the secret, but a gateway in front of it may.
            words = f"AADSTS7000215: Invalid client secret provided: {form['client_secret']}"
            raise Refused(401, {"error": "invalid_client", "error_description": words})
        if form["scope"] not in SCOPES:
            raise Refused(400, {"error": "invalid_scope", "error_description": "AADSTS70011: The scope is not valid."})
        return JSONResponse({"token_type": "Bearer", "expires_in": self.lifetime, "access_token": self.issue()})

    async def model(self, request, seen):
        token = seen.headers.get("authorization", "").removeprefix("Bearer ")
        if token and (token not in self.tokens or self.has_expired(token)):
            words = "Unauthorized. Access token is missing, invalid, audience is incorrect, or have expired."
            raise Refused(401, {"statusCode": 401, "message": words})
        if not token and seen.headers.get("api-key") != self.key:
            raise refused(401, "401", "Access denied due to invalid subscription key or wrong API endpoint.")
        if seen.path not in ROUTES or request.url.query:
            raise refused(404, "404", "Resource not found")
        body = json.loads(seen.body)
        if not (name := self.names.get(body["model"])):
            raise refused(404, "DeploymentNotFound", "The API deployment for this resource does not exist.")
        passed = {header: value for header, value in seen.headers.items() if header.startswith("x-openai-")}
        reply = await self.ask(request, seen.path.removeprefix("/openai"), body | {"model": name}, **passed)
        return self.relay(reply, f"data: {json.dumps(FILTERED)}\n\n".encode() if "chat" in seen.path else b"")
