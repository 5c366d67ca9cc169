"""The console's pages and assets. They hold no data, so they need no key."""

import re
import secrets
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from orchestrator.console import ASSETS, PAGES
from orchestrator.protocol.errors import UhpError

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
# A nonce and not 'self', because this origin also serves files that agents wrote. With no Trusted Types policy
# allowed, the browser refuses every call that would parse a string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


def page(name: str, status: int = 200) -> HTMLResponse:
    nonce = secrets.token_hex(16)
    headers = {
        "content-security-policy": _POLICY.format(nonce=nonce),
        "cross-origin-opener-policy": "same-origin",
        "x-robots-tag": "noindex",
        "vary": "accept",
    }
    return HTMLResponse(PAGES[name].replace("{nonce}", nonce), status, headers)


def prefers_html(request: Request) -> bool:
    """A tie goes to JSON, so only a client that ranks HTML above it, as browsers do, gets a page."""
    weights = {}
    for choice in request.headers.get("accept", "").lower().replace(" ", "").split(","):
        weight = re.search(r";q=([01](\.[0-9]{0,3})?)", choice)
        weights[choice.partition(";")[0]] = float(weight[1]) if weight else 1
    for_json = weights.get("application/json", weights.get("application/*", weights.get("*/*", 0)))
    return weights.get("text/html", 0) > for_json


@router.get("/")
async def show_console() -> Response:
    return page("index.html")


@router.get("/sign-in/{provider}")
async def return_from_provider(provider: str, request: Request) -> Response:
    """Hands the answer to the console, since only the tab that began the sign-in can finish it."""
    return RedirectResponse(f"../#/sign-in/{quote(provider, safe='')}?{urlencode(request.query_params)}", 303)


@router.get("/console/{name:path}")
async def read_asset(name: str) -> Response:
    if name not in ASSETS:
        raise UhpError("fumehood_not_found", "There is no such path.")
    return Response(ASSETS[name], media_type=_MEDIA_TYPES.get(name.rpartition(".")[2]))


async def add_slash(request: Request) -> Response:
    """For the bare base path, against which the page's relative links would miss."""
    return RedirectResponse(request.scope["path"] + "/")
