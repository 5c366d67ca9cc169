"""An inspected origin's reply, on its way into the sandbox without the credential."""

import httpx

from orchestrator.gateway.errors import Reject
from orchestrator.gateway.exchange import Exchange, end_to_end
from orchestrator.gateway.limits import Limits, gather
from orchestrator.gateway.origins.masking import Mask
from orchestrator.gateway.origins.rules import Rule
from orchestrator.workers.threads import compute

# Each could hand the sandbox a session of our account, or lead it round the gateway.
_WITHHELD = (b"set-cookie", b"set-cookie2", b"www-authenticate", b"authentication-info", b"authorization", b"alt-svc")


async def pass_on(exchange: Exchange, reply: httpx.Response, rule: Rule, limits: Limits, max_body: int) -> None:
    if not rule.upstream.headers:
        await exchange.start(reply.status_code, end_to_end(reply.headers.raw, *_WITHHELD))
        async for chunk in reply.aiter_raw():
            await exchange.send(chunk)
        await exchange.end()
        return
    secrets, encoding = rule.upstream.secrets, reply.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip"):
        raise Reject(502, f"the server of {rule.setting} used an encoding in which its credential cannot be found")
    # JSON has many ways to write one string, which are undone before the search.
    is_json = "json" in reply.headers.get("content-type", "").lower()
    is_whole = exchange.method != "HEAD" and (reply.is_error or (rule.kind == "api" and is_json))
    stale = (b"content-length",) if is_whole or encoding == "gzip" else ()
    headers = [
        (name, secrets.from_error(value))
        for name, value in end_to_end(reply.headers.raw, *_WITHHELD, *stale, b"content-encoding", b"accept-ranges")
        if secrets.from_content(name) == name
    ]
    if is_whole and reply.status_code not in (204, 304):
        with limits.buffered.hold(exchange.sandbox, 0) as memory:
            body = await gather(reply.aiter_bytes(), max_body, memory)
            await exchange.respond(
                reply.status_code, await compute(len(body), lambda: secrets.from_error(body)), headers
            )
        return
    # A short password is an ordinary word too, and masking it would corrupt a package or a pack.
    mask = Mask(secrets.forms(all_lengths=rule.kind == "api" or not reply.is_success))
    await exchange.start(reply.status_code, headers)
    async for chunk in reply.aiter_bytes():
        await exchange.send(mask.feed(chunk))
    await exchange.end(mask.finish())
