"""Judges each request to an inspected origin, and forwards what a rule allows."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from urllib.parse import urlsplit

from orchestrator.gateway import advice
from orchestrator.gateway.addresses import label, not_listed
from orchestrator.gateway.documents import admit, lenient, parse, serialise
from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.holds.asking import NotApproved
from orchestrator.gateway.holds.writes import Write
from orchestrator.gateway.interface import Decision, Turn
from orchestrator.gateway.limits import Limits, gather
from orchestrator.gateway.network import FAILURES, Network, PrivateAddress, failure
from orchestrator.gateway.origins import lfs, pushes
from orchestrator.gateway.origins.listed_files import ListedFiles
from orchestrator.gateway.origins.outbound import Body, Outbound, redirect_target
from orchestrator.gateway.origins.replies import pass_on
from orchestrator.gateway.origins.rules import READ, Match, Origin, Place, Rule
from orchestrator.settings.gateway import GatewaySettings
from orchestrator.settings.web import normal_path
from orchestrator.workers.threads import compute

MAX_TARGET = 8192
MAX_BATCH_BYTES = 4 << 20
# No other header of the sandbox's goes out: not its credentials, nor one that overrides the method or the path.
_PASSED = {"accept", "content-type", "user-agent", "if-match", "if-none-match", "if-modified-since", "git-protocol"}


class OriginRelay:
    def __init__(self, settings: GatewaySettings, network: Network, limits: Limits) -> None:
        self.settings = settings
        self.network = network
        self.limits = limits
        self.listed_files = ListedFiles(network, limits, settings.max_body)
        self.lfs_links = lfs.Links()

    async def handle(self, exchange: Exchange, origin: Origin, target: str) -> None:
        grant, host = exchange.grant(), label(origin.host, origin.port)
        path, _, query = target.partition("?")
        if len(target) > MAX_TARGET:
            raise Reject(414, f"a URL may have at most {MAX_TARGET} characters")
        try:
            place = Place(origin, normal_path(path))
        except ValueError as error:
            reason = "a path should be UTF-8" if isinstance(error, UnicodeError) else error
            raise exchange.deny(Decision("host", host, False, f"a request to {host} was refused: {reason}")) from None
        if exchange.method in READ or not exchange.has_body:
            await exchange.no_body()
        turn = exchange.turn_to_reach(host)
        try:
            with self.limits.tunnels.hold(exchange.sandbox):
                async with exchange.watch(turn, hang_up=not exchange.has_body):
                    await _Request(self, exchange, turn, place, query).answer()
        except PrivateAddress as private:
            raise exchange.deny(private.denial(grant, "host", host, f"a server that {host} led to")) from None
        except FAILURES as error:
            raise Reject(502, f"{host} could not be reached: {failure(error)}") from None

    async def is_listed_file(self, exchange: Exchange, origin: Origin, target: str) -> bool:
        """Whether an index sends the sandbox there. If that cannot be found out, `handle` says why."""
        try:
            place = Place(origin, normal_path(target.partition("?")[0]))
            return exchange.method in READ and bool(await self.listed_files.find(exchange, place))
        except ValueError:
            return False
        except (PrivateAddress, *FAILURES):
            return True


class _Request:
    def __init__(self, relay: OriginRelay, exchange: Exchange, turn: Turn, place: Place, query: str) -> None:
        self._relay = relay
        self._exchange = exchange
        self._turn = turn
        self._grant = exchange.grant()
        self._place = place
        self._query = query

    async def answer(self) -> None:
        exchange, place = self._exchange, self._place
        if match := self._grant.rules.match(exchange.method, place, self._query):
            link = str(match.rule.upstream.outward(place)) + (f"?{match.query}" if match.query else "")
        elif exchange.method in READ and (listed := await self._relay.listed_files.find(exchange, place)):
            match, link = listed
        else:
            raise self._deny(self._denial())
        if match.rule.action == "push":
            await self._push(match)
        elif match.rule.action == "lfs_batch":
            await self._lfs_batch(match)
        elif match.rule.action == "lfs_link":
            opened = self._relay.lfs_links.opened(match.parts["link"], exchange.method, self._holder(match))
            await self._forward(match, opened.url, f"LFS {opened.method}", own_headers=opened.headers)
        elif match.rule.action == "call" and exchange.method not in READ:
            await self._write(match, link, "", exchange.chunks() if exchange.has_body else None, ())
        else:
            await self._relay.listed_files.open_ports(exchange, place, match)
            await self._forward(match, link, "fetch" if match.rule.action == "fetch" else "")

    def _denial(self) -> Decision:
        grant, method, place = self._grant, printable(self._exchange.method, 20), self._place
        host, lines = label(*place.origin[1:]), advice.to_request(grant, method, place, self._query)
        if not grant.rules.inspects(*place.origin[1:]):
            return Decision("host", host, False, not_listed(grant, "hosts", *place.origin[1:]), lines)
        asked = f"{method} {printable(place, 200)}" + ("?..." if self._query else "")
        reason = f"no rule of the egress policy '{grant.policy_name}' allows {asked}"
        if method not in READ and (source := grant.rules.match("GET", place)) and source.rule.kind == "package":
            reason = f"{source.rule.setting} of the egress policy '{grant.policy_name}' is read-only: {asked}"
            return Decision("package", source.target, False, reason, lines)
        return Decision("host", host, False, reason, lines)

    async def _write(self, match: Match, link: str, verb: str, body: Body, updates: Sequence[pushes.Update]) -> None:
        write = Write(self._exchange, self._turn, self._relay.limits, self._place, updates)
        async with write.approved(self._allowed(match, verb), link, self._headers(match.rule), body) as (
            approval,
            sent,
        ):
            await self._forward(match, link, verb, sent, approval=approval)

    async def _forward(
        self,
        match: Match,
        link: str,
        verb: str,
        body: Body = None,
        own_headers: dict[str, str] | None = None,
        approval: str = "",
    ) -> None:
        exchange, relay, rule = self._exchange, self._relay, match.rule
        await exchange.allow(replace(self._allowed(match, verb), approval=approval))
        body = exchange.chunks() if body is None and exchange.has_body else body
        downloads = rule.action in ("read", "lfs_link") and exchange.method in READ

        def follows(target: str) -> bool:
            return downloads and (rule.action == "lfs_link" or not self._public(rule, target))

        headers = self._headers(rule) | (own_headers or {})
        outbound = Outbound(relay.network, self._grant, rule)
        async with outbound.request(exchange.method, link, headers, body, follows) as (reply, url):
            if reply.has_redirect_location:
                target = redirect_target(url, reply)
                reply.headers["location"] = self._public(rule, target) or reply.headers["location"]
            await pass_on(exchange, reply, rule, relay.limits, relay.settings.max_body)

    def _public(self, rule: Rule, target: str) -> str | None:
        """A redirect that a rule allows goes back to the tool, so that relative links are read against it."""
        with suppress(ValueError):
            place, query = rule.upstream.inward(Place.of(target)), urlsplit(target).query
            if self._grant.rules.match("GET", place, query):
                return str(place) + (f"?{query}" if query else "")
        return None

    def _headers(self, rule: Rule) -> dict[str, str]:
        given, passed = self._exchange.headers, _PASSED | rule.passed_headers
        if self._exchange.has_body:
            passed |= {"content-encoding"} if rule.action == "fetch" else set()
            passed |= set() if "transfer-encoding" in given else {"content-length"}
        if not rule.upstream.headers:  # In pieces, or in an encoding that we cannot read, an echo would not be seen.
            passed |= {"range", "if-range", "accept-encoding"}
        headers = {
            name: given[name] for name in passed - rule.upstream.headers.keys() if given.get(name, "\xff").isascii()
        }
        if rule.upstream.headers and "gzip" in given.get("accept-encoding", ""):
            headers["accept-encoding"] = "gzip"
        return headers

    def _allowed(self, match: Match, verb: str) -> Decision:
        # An LFS link's path is a credential of ours.
        path = self._place.path.removesuffix(match.parts.get("link", ""))
        return self._described(Decision(match.rule.kind, f"{verb} {match.target}".lstrip(), True), path, match.query)

    def _deny(self, denial: Decision) -> Reject:
        return self._exchange.deny(self._described(denial, self._place.path, self._query))

    def _described(self, decision: Decision, path: str, query: str) -> Decision:
        url = f"{self._exchange.method} {self._place.origin}{path}" + (f"?{query}" if query else "")
        return replace(decision, host=self._place.origin.host, content={"url": url})

    async def _push(self, match: Match) -> None:
        exchange, push, chunks = self._exchange, pushes.Push(), self._exchange.chunks()
        policy, target = f"the egress policy '{self._grant.policy_name}'", f"push {match.target}"
        try:
            if "content-encoding" in exchange.headers:
                raise ValueError("it is compressed")
            async for chunk in chunks:
                if push.feed(chunk):
                    break
            else:
                raise ValueError("it ends within its list of refs")
        except ValueError as error:
            problem = "it names a ref that is not UTF-8" if isinstance(error, UnicodeError) else error
            raise self._deny(Decision("git", target, False, f"{policy} refuses this push: {problem}")) from None
        rules = self._grant.rules.pushing(self._place)
        rule = next((rule for rule in rules if all(update.is_within(rule.push) for update in push.updates)), None)
        if rule is None:
            denied = [update for update in push.updates if not update.is_within(rules[0].push)]
            deleted, refs = [update.ref for update in denied if update.deletes], [update.ref for update in denied[:20]]
            if deleted:
                reason, lines = f"no policy lets a sandbox delete a ref, such as {printable(deleted[0])}", ""
            else:
                reason = f"{printable(refs[0])} is not in {rules[0].setting}.push of {policy}"
                lines = advice.to_push(self._grant, rules[0], refs)
            self._deny(Decision("git", target, False, reason, lines))
            await exchange.respond(200, push.refusal(f"Fumehood: {reason}"), [pushes.RESULT])
            return None

        async def whole() -> AsyncIterator[bytes]:
            yield bytes(push.received)
            async for chunk in chunks:
                yield chunk

        verb = " ".join(["push", *(update.ref for update in push.updates[:5]), "to"])
        match, link = match._replace(rule=rule), str(rule.upstream.outward(self._place))
        if not push.updates:  # Before a large push, git sends one with no ref, to see whether it is let in.
            return await self._forward(match, link, verb, b"0000", {"content-length": "4"})
        try:
            await self._write(match, link, verb, whole(), push.updates)
        except NotApproved as refused:
            await exchange.respond(200, push.refusal(f"Fumehood: {printable(refused, 2000)}"), [pushes.RESULT])

    async def _lfs_batch(self, match: Match) -> None:
        exchange, relay = self._exchange, self._relay
        repository = Place(self._place.origin, match.parts["repository"])
        with relay.limits.buffered.hold(exchange.sandbox, 0) as memory:
            raw = await exchange.body(MAX_BATCH_BYTES, memory)
            await admit(raw, memory)
            batch = await compute(len(raw), lambda: lfs.batch_request(parse(raw)))
            if batch["operation"] == "upload":
                rules = self._grant.rules.pushing(repository.joined("/git-receive-pack"))
                if not (rule := next((rule for rule in rules if rule.push), None)):
                    reason = f"{rules[0].setting} of the egress policy '{self._grant.policy_name}' allows no push"
                    lines = advice.to_push(self._grant, rules[0], [lfs.ref_of(batch)])
                    raise self._deny(Decision("git", f"LFS upload {match.target}", False, reason, lines))
                match = match._replace(rule=rule)
            decision = self._allowed(match, f"LFS {batch['operation']}")
            upstream, headers = match.rule.upstream, dict.fromkeys(("accept", "content-type"), lfs.MEDIA_TYPE)
            outbound, link = Outbound(relay.network, self._grant, match.rule), str(upstream.outward(self._place))
            async with AsyncExitStack() as stack:
                if batch["operation"] == "upload":  # Its links take only the objects that it names.
                    write = Write(exchange, self._turn, relay.limits, self._place, None)
                    approval, _ = await stack.enter_async_context(write.approved(decision, link, {}, serialise(batch)))
                    decision = replace(decision, approval=approval)
                await exchange.allow(decision)
                request = outbound.request("POST", link, headers | {"user-agent": "git-lfs"}, serialise(batch))
                reply, _ = await stack.enter_async_context(request)
                if not reply.is_success:
                    return await pass_on(exchange, reply, match.rule, relay.limits, relay.settings.max_body)
                answer = await gather(reply.aiter_bytes(), MAX_BATCH_BYTES, memory)

            def seal() -> bytes:
                holder = self._holder(match)
                return serialise(relay.lfs_links.sealed(lenient(answer), batch["operation"], str(repository), holder))

            sealed = upstream.secrets.from_content(await compute(len(answer), seal))
            return await exchange.respond(200, sealed, [("content-type", lfs.MEDIA_TYPE)])

    def _holder(self, match: Match) -> str:
        return f"{self._grant.tenant} {self._grant.policy_name} {match.target}"
