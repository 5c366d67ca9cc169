"""A job's identity token as the bearer."""

import base64
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from joserfc import jwt

from tests.sign_in.provider import AUDIENCE, JOB, IdentityProvider, new_key
from tests.sign_in.support import ask_who, reason, who
from tests.support.client import eventually, ok, refusal

CI = ("acme", "ci", "member")


def encoded(value):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def signed(company, key=None, header=None, **changes):
    """What the provider would never issue, by default under its own key. None removes a claim."""
    key, now = key or company.keys[0], int(time.time())
    claims = {"iss": company.url, "aud": AUDIENCE, "sub": "job", "iat": now, "exp": now + 300} | JOB | changes
    header = {"alg": "RS256", "kid": key.kid} | (header or {})
    return jwt.encode(header, {name: value for name, value in claims.items() if value is not None}, key)


def test_the_first_rule_that_matches_decides_and_no_match_gets_nothing(server, company):
    assert who(server, company.job_token(repository_owner="acme")) == CI
    other = company.job_token(repository="acme/Docs", repository_owner="acme")
    assert who(server, other) == ("acme", "ci:acme/docs", "member")
    for claims in ({"ref": "refs/heads/topic"}, {"repository": "acme/app2"}, {"repository": {"acme/app": 1}}):
        assert "No rule" in reason(ask_who(server, company.job_token(**claims)))
    assert "refs/heads/topic" in server.log


def test_an_expired_unsigned_wrong_audience_or_wrong_issuer_token_is_refused(server, company):
    brief, good = company.job_token(seconds=1), company.job_token()
    header, payload, signature = good.split(".")
    assert who(server, good) == who(server, signed(company)) == CI
    with IdentityProvider(company.home, company.keys) as twin:  # Only its name differs.
        assert "unknown issuer" in reason(ask_who(server, twin.job_token()))
        assert twin.asked() == ["/token"]
    assert "expired" in reason(eventually(lambda: (reply := ask_who(server, brief)).is_error and reply))
    as_secret = f"{encoded({'alg': 'HS256', 'kid': company.keys[0].kid})}.{payload}"
    as_secret += "." + encoded(hmac.digest(company.keys[0].as_pem(private=False), as_secret.encode(), "sha256"))
    cases = [
        (company.job_token("https://other.invalid"), "another audience"),
        (signed(company, aud="fumehood"), "another audience"),  # As a person's ID token has.
        (signed(company, aud=None), "another audience"),
        (signed(company, iss=f"{company.url}/"), "another issuer"),
        (signed(company, exp=int(time.time()) - 3600), "expired"),
        (signed(company, exp=None), "exp"),
        (signed(company, exp="never"), "exp"),
        (signed(company, sub=None), "sub"),
        (signed(company, nbf=int(time.time()) + 3600), "nbf"),
        (f"{encoded({'alg': 'none'})}.{payload}.", "not signed"),
        (f"{encoded({'alg': ['RS256']})}.{payload}.{signature}", "signed"),
        (as_secret, "not signed"),
        (f"{header}.{payload}", "neither"),
        (f"{header}.{encoded([])}.{signature}", "unknown issuer"),
        ("eyJ", "neither"),
        ("fhs_made-up", "not valid"),
    ]
    stranger = new_key()
    own_key = {"jwk": stranger.as_dict(private=False), "jku": f"{company.url}/other-keys"}
    forged = [
        f"{header}.{payload}.",
        f"{header}.{company.job_token(seconds=9999).split('.')[1]}.{signature}",
        signed(company, stranger, {"kid": company.keys[0].kid}),
        f"{encoded({'alg': 'RS256'} | own_key)}.{payload}.{signature}",
    ]
    cases += [(token, "signature") for token in forged]
    with ThreadPoolExecutor(len(cases)) as threads:
        replies = threads.map(lambda case: ask_who(server, case[0]), cases)
        for number, ((_, words), reply) in enumerate(zip(cases, replies, strict=True)):
            assert words in reason(reply), number
    assert "/other-keys" not in company.asked()


@pytest.mark.slow
def test_keys_rotate_with_no_restart_even_in_a_flood_of_unknown_ones(server, company):
    old, stranger = company.job_token(), new_key()
    flood = [signed(company, stranger, {"kid": f"unknown-{number}"}) for number in range(40)]
    assert who(server, old) == CI
    company.sign_with(new_key(), *company.keys)
    fetches, began = company.asked().count("/jwks"), time.monotonic()
    with ThreadPoolExecutor(len(flood)) as threads:
        replies = threads.map(lambda token: ask_who(server, token), flood)
        assert who(server, company.job_token()) == who(server, old) == CI
        assert all("signature" in reason(reply) for reply in replies)
    assert company.asked().count("/jwks") - fetches <= 1 + (time.monotonic() - began) / 2

    company.sign_with(new_key())
    assert who(server, company.job_token()) == CI
    assert "signature" in reason(ask_who(server, old))


def test_tokens_leave_one_key_whose_revoking_stops_those_issued_before(server, company):
    def token():
        return company.job_token(repository="acme/leaky", repository_owner="acme")

    leaked = token()
    [key_id] = {ok(ask_who(server, each))["key_id"] for each in (leaked, token(), token())}
    with server.client(leaked) as job:
        exchanged = ok(job.post("/v1/sign-in/exchange"))["key"]
    server.command("keys", "revoke", key_id, check=True)
    fresh = eventually(lambda: (reply := ask_who(server, token())).is_success and reply)
    assert ok(fresh)["key_id"] != key_id
    assert "revoked" in reason(ask_who(server, leaked))
    assert "revoked" in reason(ask_who(server, exchanged))


def test_only_a_token_can_be_exchanged_and_only_a_sign_in_ended(server, company):
    with server.client(company.job_token()) as job:
        refusal(job.delete("/v1/sign-in"), 400, "invalid_input")
        exchanged = ok(job.post("/v1/sign-in/exchange"))
    assert exchanged["expires_at"] == pytest.approx(time.time() + 3 * 3600, abs=300)
    assert who(server, exchanged["key"]) == CI
    for key in (exchanged["key"], server.key):
        with server.client(key) as client:
            refusal(client.post("/v1/sign-in/exchange"), 400, "invalid_input")
