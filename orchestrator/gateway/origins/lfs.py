"""Git LFS: a batch's reply holds links with credentials of their own, which are sealed before a sandbox sees them."""

import json
import re
from typing import NamedTuple

from cryptography.fernet import Fernet, InvalidToken

from orchestrator.gateway.documents import Json, table, tables
from orchestrator.gateway.errors import Reject

MEDIA_TYPE = "application/vnd.git-lfs+json"
LINK_SECONDS = 3600
_METHODS = {"download": {"download": "GET"}, "upload": {"upload": "PUT", "verify": "POST"}}


class Link(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]


def batch_request(asked: Json) -> Json:
    """Our own copy, which asks only for plain HTTP transfers."""
    if asked.get("operation") not in ("download", "upload"):
        raise Reject(400, "an LFS batch's operation should be download or upload")
    objects = [{"oid": each.get("oid"), "size": each.get("size")} for each in tables(asked.get("objects"))]
    kept = {key: asked[key] for key in ("operation", "ref", "hash_algo") if key in asked}
    return kept | {"objects": objects, "transfers": ["basic"]}


def ref_of(batch: Json) -> str:
    name = table(batch.get("ref")).get("name")
    return name if isinstance(name, str) and re.fullmatch(r"refs/[\w./-]{1,200}", name) else "refs/heads/agent/*"


class Links:
    """`holder` names the tenant, the policy and the repository. A link opens for no other, and ends with the server."""

    def __init__(self) -> None:
        self._fernet = Fernet(Fernet.generate_key())

    def sealed(self, reply: Json, operation: str, repository: str, holder: str) -> Json:
        objects = []
        for each in tables(reply.get("objects")):
            given, actions = table(each.get("actions")), {}
            for name, method in _METHODS[operation].items():
                if isinstance(url := (action := table(given.get(name))).get("href"), str):
                    headers = {key.lower(): str(value) for key, value in table(action.get("header")).items()}
                    token = self._fernet.encrypt(json.dumps([holder, method, url, headers]).encode()).decode()
                    expiry = {key: action[key] for key in ("expires_at", "expires_in") if key in action}
                    actions[name] = {"href": f"{repository}/info/lfs/fumehood/{token}"} | expiry
            kept = {key: each[key] for key in ("oid", "size", "error") if key in each}
            objects.append(kept | {"authenticated": True} | ({"actions": actions} if actions else {}))
        return {"transfer": "basic", "objects": objects}

    def opened(self, token: str, method: str, holder: str) -> Link:
        try:
            made_for, *link = json.loads(self._fernet.decrypt(token, LINK_SECONDS))
        except InvalidToken:
            raise Reject(410, "this LFS link has expired: run the command again") from None
        if (made_for, link[0]) != (holder, method):
            raise Reject(403, "this LFS link was made for another request")
        return Link(*link)
