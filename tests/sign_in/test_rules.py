"""Which settings are taken, and whom their rules let in."""

import pytest

from orchestrator.settings.server import SettingsError, load_settings
from orchestrator.sign_in.errors import Refused
from orchestrator.sign_in.rules import identify

PEOPLE = 'issuer = "https://id.example.com"\nclient_id = "c"\n'
GITHUB = 'issuer = "https://token.actions.githubusercontent.com"\naudience = "a"\n'
OTHER = '[sign_in.providers.q]\nissuer = "https://id.example.org"\nclient_id = "c"\n'


@pytest.fixture
def load(tmp_path):
    def load(provider, top='public_url = "https://uhp.example.com"'):
        (path := tmp_path / "fumehood.toml").write_text(f"{top}\n[sign_in.providers.p]\n{provider}")
        return load_settings(path).sign_in.providers["p"]

    return load


def rule(claims, rest=""):
    return f"rules = [{{ claims = {{ {claims} }} {rest} }}]\n"


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        (PEOPLE + 'rules = [{ role = "admin" }]', "who is let in"),
        (PEOPLE + rule('preferred_username = "dev-1", email_verified = true'), "who is let in"),
        (PEOPLE + rule("groups = []"), "needs a value"),
        (PEOPLE + rule('groups = " "'), "needs a value"),
        (PEOPLE + rule("groups = {}"), "needs a value"),
        (PEOPLE + rule('email = "*"'), "whole domains"),
        (PEOPLE + rule('email = "*example.com"'), "whole domains"),
        (PEOPLE + rule('groups = "a"', ', tenant = "none"'), "no .tenants.none"),
        (PEOPLE + rule('groups = "a"', ', role = "owner"'), "role"),
        (PEOPLE + rule('groups = "a"', ', user = "a", user_claim = "sub"'), "not both"),
        (PEOPLE + rule('groups = "a"') + OTHER + rule('email = "*@example.org"'), "two issuers"),
        (PEOPLE + 'audience = "a"', "either client_id"),
        (PEOPLE.replace("https", "http"), "https"),
        (GITHUB + rule('ref = "refs/heads/main"', ', user = "ci"'), "anyone can get a token"),
        (GITHUB.replace("token.", "TOKEN.") + rule('workflow = "x"', ', user = "ci"'), "anyone can get a token"),
        (GITHUB + rule('sub = "repo:*"', ', user = "ci"'), "compared exactly"),
        (GITHUB + rule('repository = "acme/app"'), "name the user"),
        (GITHUB + "[sign_in.providers.q]\n" + GITHUB, "put their rules together"),
    ],
)
def test_an_unsafe_provider_or_rule_stops_the_start(load, provider, words):
    with pytest.raises(SettingsError, match=words):
        load(provider)


def test_people_need_a_private_way_back(load):
    for top in ("", 'public_url = "http://uhp.example.com"'):
        with pytest.raises(SettingsError, match="needs public_url"):
            load(PEOPLE, top)
    assert load(GITHUB, "").audience == "a"


def test_a_secret_can_come_from_a_variable(load, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_SIGN_IN__PROVIDERS__P__CLIENT_SECRET", "made-up")
    assert load(PEOPLE).client_secret.get_secret_value() == "made-up"


def user(provider, **claims):
    try:
        return identify("p", provider, {"sub": "1"} | claims).user
    except Refused:
        return None


def test_only_a_verified_address_of_that_very_domain_matches(load):
    provider = load(PEOPLE + rule('email = " *@Work.example "'))
    for verified in (True, "true"):
        assert user(provider, email="Dev-1@WORK.example", email_verified=verified) == "dev-1@work.example"
    for verified in (False, "false", None, 1):
        assert not user(provider, email="dev-1@work.example", email_verified=verified)
    others = ["a@sub.work.example", "a@work.example.org", "a@b@work.example", "a@wor\u212a.example", "p:a@work.example"]
    for email in (*others, ["a@work.example"]):
        assert not user(provider, email=email, email_verified=True), email


def test_claims_are_compared_as_text_in_lists_and_objects(load):
    provider = load(PEOPLE + rule('id = [7, 8], protected = true, "k.io".roles = "x"', ', user_claim = "login"'))
    claims = {"id": "8", "protected": "true", "k.io": {"roles": ["w", "x"]}, "login": "Dev-1"}
    assert user(provider, **claims) == "p:dev-1"
    for change in ({"id": 78}, {"protected": False}, {"k.io": "x"}, {"k.io": {"roles": "X"}}, {"login": "d v"}):
        assert not user(provider, **claims | change), change
