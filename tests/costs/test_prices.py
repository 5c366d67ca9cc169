"""Whose price a model has. No provider is called."""

import pytest

from orchestrator.gateway.extras import Extras
from orchestrator.gateway.interface import Offer, Usage
from orchestrator.gateway.prices import Prices
from orchestrator.settings.server import Settings, SettingsError, load_settings

SONNET, MILLION = "claude-sonnet-4-6", 10**6
OWN = {"wires": ["chat"]}
# A provider's settings, its model, and the dollars for a million tokens of output.
CASES = {
    "bedrock-global": ({"bedrock": {"region": "us-east-1"}}, {"id": f"global.anthropic.{SONNET}"}, 15),
    "bedrock-regional": ({"bedrock": {"region": "us-east-1"}}, {"id": f"us.anthropic.{SONNET}"}, 16.5),
    "bedrock-government": ({"bedrock": {"region": "us-gov-west-1"}}, {"id": f"us-gov.anthropic.{SONNET}"}, None),
    "bedrock-profile": ({"bedrock": {"region": "us-east-1"}}, {"id": "arn:aws:bedrock:x:1:profile/abc"}, None),
    "vertex-global": ({"vertex": {"project": "p", "region": "global"}}, {"name": "gemini-4-hydrogen"}, 7.5),
    "vertex-regional": ({"vertex": {"project": "p", "region": "us-east5"}}, {"name": "gemini-4-hydrogen"}, None),
    "azure": ({"azure": {"resource": "r"}}, {"name": "gpt-5.5", "id": "gpt-4o-mini"}, 30),
    "vendor": (OWN | {"base_url": "https://api.openai.com/v1"}, {"name": "fast", "id": "gpt-5.5"}, 30),
    "new-model": (OWN | {"base_url": "https://api.openai.com/v1"}, {"name": "gpt-99"}, None),
    "draws": (OWN | {"base_url": "https://api.openai.com/v1"}, {"name": "gpt-image-1.5"}, None),
    "searches": (OWN | {"base_url": "https://api.openai.com/v1"}, {"name": "gpt-5-search-api"}, None),
    "own-server": (OWN | {"base_url": "https://llm.example.com/v1"}, {"name": "gpt-5.5"}, None),
    "longer-host": (OWN | {"base_url": "https://api.openai.com.example.com/v1"}, {"name": "gpt-5.5"}, None),
    "long-cache": (
        OWN | {"base_url": "https://api.openai.com/v1", "extra_fields": ["prompt_cache_options"]},
        {"name": "gpt-5.5"},
        None,
    ),
    "tiers": (
        OWN | {"base_url": "https://api.openai.com/v1", "extra_fields": ["service_tier"]},
        {"name": "gpt-5.5"},
        30,
    ),
    "audio": (OWN | {"base_url": "https://generativelanguage.googleapis.com"}, {"name": "gemini-3-flash-preview"}, 3),
}
SETTINGS = Settings(
    providers={
        name: provider | {"api_key": "made-up", "models": [{"name": SONNET} | model]}
        for name, (provider, model, _) in CASES.items()
    }
)


def tariff(provider, settings=SETTINGS):
    return Prices(settings).of(Offer(provider, settings.all_providers()[provider].models[0]))


def dollars(found):
    return found and found.cost(Usage(0, MILLION), Extras())[0] / 10**9


@pytest.mark.parametrize("name", CASES)
def test_the_list_follows_from_who_serves_the_model(name):
    assert dollars(tariff(name)) == CASES[name][2]


def test_every_default_model_has_a_price_also_on_the_scripted_model():
    settings = Settings()
    for name, provider in settings.all_providers().items():
        for model in provider.models:
            real, scripted = (dollars(Prices(settings).of(Offer(each, model))) for each in (name, "scripted chat"))
            assert real and real == scripted, model.name


@pytest.mark.parametrize(("named", "usd"), [(None, None), (" Anthropic", 15), ("antropic", None)])
def test_behind_a_proxy_the_operator_names_the_list(named, usd):
    settings = Settings(anthropic_base_url="http://127.0.0.1:1", prices={"anthropic": {"list": named}})
    assert dollars(tariff("anthropic", settings)) == usd


def test_a_call_holds_the_dearest_price_that_it_could_choose():
    assert tariff("vendor").most(1000) == (1000 * 5000, 30_000)
    assert tariff("tiers").most(1000) == (1000 * 12_500, 75_000)
    assert tariff("vendor").most(300_000) == (300_000 * 10_000, 45_000)
    assert tariff("anthropic").most(1000) == (1000 * 3750, 15_000)  # All of it written to the cache.


def test_audio_has_its_own_rate_and_counts_that_disagree_have_none():
    usage, audio = Usage(1000, 0, cache_read_tokens=400), Extras(audio_tokens=300, cached_audio_tokens=100)
    assert tariff("audio").cost(usage, audio) == (400 * 500 + 300 * 50 + 200 * 1000 + 100 * 100, True)
    assert tariff("audio").cost(usage, Extras(audio_tokens=2000)) == (600 * 500 + 400 * 50, False)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("[prices.antropic]", "prices.antropic: there is no such provider"),
        ("[prices.openai.models.gpt-5]\ninput = 1\noutput = 2", "prices.openai.models.gpt-5: .* no such model"),
        ("[prices.openai.models.gpt-5.5]\ninput = 1\noutput = 2", "prices.openai.models.gpt-5.5"),
        ('[prices.openai.models."gpt-5.5"]\ninput = 1', "output: Field required"),
        ("[prices.scripted.models.x]\ninput=1\noutput=1\ncache_read=1\nlong={above=9,input=2,output=2}", "long.cache_"),
        ("[prices.openai]\ntools = {web_serch = 1}", "prices.openai.tools.web_serch"),
        ("[tenants.a.money]\nusd_per_day = -1", "money.usd_per_day"),
        ('[tenants.a.money]\nusd_per_day = "1,5"', "money.usd_per_day"),
        ("[tenants.a.money]\nusd_per_day = true", "money.usd_per_day"),
        ("[tenants.a.money]\nusd_per_day = inf", "money.usd_per_day"),
        ("[tenants.a.money.users]\ndev = {}\nDev = {}", "named twice"),
    ],
)
def test_a_mistaken_setting_is_named(tmp_path, toml, words):
    (tmp_path / "fumehood.toml").write_text(toml)
    with pytest.raises(SettingsError, match=words):
        load_settings(tmp_path / "fumehood.toml")
