"""The `oidc-provider` package, on loopback, with made-up accounts."""

import json
import re
import subprocess
from pathlib import Path

import httpx
from joserfc import jwk

from tests.support.server import free_port
from tests.testbed.programs import node_program

AUDIENCE = "https://fumehood.invalid"
SECRET = "made-up secret: with + and %"
JOB = {"repository": "acme/app", "ref": "refs/heads/main"}


def person(name, *groups, verified=True):
    return {"email": f"{name}@example.com", "email_verified": verified, "groups": list(groups)}


ACCOUNTS = {
    "dev-1": person("Dev-1", "developers"),
    "dev-2": person("dev-2", "developers"),
    "lead": person("lead", "developers", "leads"),
    "reviewer": person("reviewer", "security"),
    "visitor": person("visitor", "sales"),
    "unverified": person("dev-1", "developers", verified=False),
    "successor": person("dev-2", "developers"),
}


def new_key(kind="RSA", size=2048):
    return jwk.generate_key(kind, size, auto_kid=True)


class IdentityProvider:
    """`home` is the public URL of the server whose people it signs in."""

    def __init__(self, home, keys=None):
        self.home = home
        self.keys = keys or [new_key()]
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        command = [*node_program(Path(__file__).parent / "oidc/provider.js"), str(self._port)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={})
        self.sign_with(*self.keys)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def sign_with(self, *keys):
        """The first signs, and all are published."""
        self.keys = keys
        device = "urn:ietf:params:oauth:grant-type:device_code"
        people = {"grant_types": ["authorization_code", device], "redirect_uris": [f"{self.home}/sign-in/company"]}
        no_browser = {"response_types": [], "redirect_uris": []}
        clients = [
            {"client_id": "fumehood", "client_secret": SECRET, **people},
            {"client_id": "terminal", "token_endpoint_auth_method": "none", "grant_types": [device], **no_browser},
            {"client_id": "job", "client_secret": "job", "grant_types": ["client_credentials"], **no_browser},
        ]
        wanted = {"keys": [key.as_dict(private=True) for key in keys], "clients": clients, "accounts": ACCOUNTS}
        print(json.dumps(wanted), file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "ready\n"

    def job_token(self, audience=AUDIENCE, seconds=300, **claims):
        form = {"grant_type": "client_credentials", "resource": audience, "seconds": seconds}
        form["job_claims"] = json.dumps(JOB | claims)
        reply = httpx.post(f"{self.url}/token", data=form, auth=("job", "job"), trust_env=False)
        assert reply.status_code == 200, reply.text
        return reply.json()["access_token"]

    def asked(self):
        """The path of each request so far."""
        return httpx.get(f"{self.url}/asked", trust_env=False).json()

    def log_in(self, url, account):
        """Goes through its pages without a browser. Returns the query with which it sends one back, if it does."""
        with httpx.Client(trust_env=False) as agent:
            reply = agent.get(url)
            for _ in range(12):
                if reply.next_request and str(reply.next_request.url).startswith(self.home):
                    return dict(reply.next_request.url.params)
                if reply.next_request:
                    reply = agent.send(reply.next_request)
                elif "<form" not in reply.text or (not account and "op.deviceInputForm" in reply.text):
                    assert reply.status_code == 200, reply.text
                    return None
                else:
                    action = re.search(r'action="(.*?)"', reply.text)
                    form = dict(re.findall(r'name="(\w+)" value="(.*?)"', reply.text))
                    form |= {"account": account} if account else {"deny": "yes"}
                    reply = agent.post(action[1] if action else reply.url, data=form)
        raise AssertionError(reply.text)

    def settings(self):
        return f"""
            [tenants.acme]
            links.access = "signed-in"

            [sign_in.providers.company]
            issuer = "{self.url}"
            label = "Acme"
            client_id = "fumehood"
            client_secret = "{SECRET}"
            rules = [
                {{ claims = {{ groups = "leads" }}, tenant = "acme", role = "admin" }},
                {{ claims = {{ groups = "security" }}, tenant = "acme", role = "auditor" }},
                {{ claims = {{ groups = "developers" }}, tenant = "acme" }},
            ]

            [sign_in.providers.ci]
            issuer = "{self.url}"
            audience = "{AUDIENCE}"
            rules = [
                {{ claims = {{ repository = "acme/app", ref = "refs/heads/main" }}, tenant = "acme", user = "ci" }},
                {{ claims = {{ repository_owner = "acme" }}, tenant = "acme", user_claim = "repository" }},
            ]
        """
