"""Outside the gateway, a provider's key or an MCP server's credential is only a reference."""

import asyncio
import gc
import re
from contextlib import closing
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace

import pytest

import orchestrator
from orchestrator.gateway.errors import Reject
from orchestrator.gateway.mcp.remote import Remote
from orchestrator.gateway.origins.keeper import AuthorityKeeper
from orchestrator.gateway.providers import Providers
from orchestrator.harnesses.blueprints import Blueprints
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.config import HarnessConfig, StoredServer
from orchestrator.sandbox.engine import ImageInfo
from orchestrator.settings.server import Settings
from orchestrator.store.site import Store
from orchestrator.store.tables import HarnessRow

SOURCE = Path(orchestrator.__file__).parent
BASE = "claude-code"


def planted_in(root):
    """The planted texts that can be reached from `root`, closures included."""
    seen, waiting = {}, [root]
    while waiting:
        if id(value := waiting.pop()) not in seen and not isinstance(value, type | ModuleType):
            seen[id(value)] = value
            waiting += (value.__closure__ or ()) if isinstance(value, FunctionType) else gc.get_referents(value)
    return sorted({value for value in seen.values() if isinstance(value, str) and "planted-" in value})


@pytest.fixture
def site(tmp_path):
    tenants = {"acme": {"provider_keys": {"anthropic": "planted-acme"}}, "strict": {"own_keys_only": True}}
    settings = Settings(anthropic_api_key="planted-operator", tenants=tenants)
    providers = Providers(settings.all_providers(), settings.tenants)
    engine = SimpleNamespace(image=lambda tag: asyncio.sleep(0, ImageInfo("id", "1")))
    catalog = Catalog(settings, engine, providers.offers)
    asyncio.run(catalog.refresh())
    with closing(Store(tmp_path / "data")) as store:
        blueprints = Blueprints(settings, store.blobs, catalog, AuthorityKeeper(store))
        yield SimpleNamespace(providers=providers, catalog=catalog, store=store, blueprints=blueprints)


def test_an_offer_holds_no_key_and_resolves_to_that_of_the_tenant_who_calls(site):
    [offer] = site.catalog.offers("acme", BASE, site.catalog.default_model("acme", BASE)).values()
    assert planted_in(offer) == []
    assert planted_in(site.providers.with_credentials("acme", offer)) == ["planted-acme"]
    assert planted_in(site.providers.with_credentials("default", offer)) == ["planted-operator"]
    with pytest.raises(Reject):
        site.providers.with_credentials("strict", offer)


def test_a_blueprint_holds_no_credential_and_each_server_gets_only_its_own(site):
    servers = [StoredServer(name=name, url="https://mcp.test/", transport="http", enabled=True) for name in "ab"]
    sealed = site.store.seal({"a": {"auth": "planted-a"}, "b": {"headers": {"X-Key": "planted-b"}}})
    config = HarnessConfig(name="h", mcp_servers=servers).model_dump()
    row = HarnessRow(id="chrn_1", tenant="acme", base=BASE, created_at_ms=0, config=config, sealed_credentials=sealed)
    blueprint = site.blueprints.of(row)
    assert planted_in([blueprint, blueprint.files()]) == []
    remotes = [Remote(route, site.store.unseal, (), None, 1) for route in blueprint.grant.mcp.values()]
    assert list(map(planted_in, remotes)) == [["Bearer planted-a"], ["planted-b"]]


@pytest.mark.parametrize(
    ("way", "allowed"),
    [
        # `app` hands the settings' providers to the gateway. `checks` and its command set up trial servers.
        (
            r"\b(Provider|all_providers|with_credentials|provider_keys)\b|\.\w+_api_key\b",
            ("app/", "checks/", "cli/providers.py"),
        ),
        # An update keeps the credentials that it does not send again.
        (r"unseal\(.*sealed_credentials", ("harnesses/draft.py",)),
        (r"\bsealed_credentials\b", ("store/", "harnesses/")),
    ],
)
def test_few_files_have_a_way_to_a_value(way, allowed):
    users = [str(path.relative_to(SOURCE)) for path in SOURCE.rglob("*.py") if re.search(way, path.read_text())]
    assert users
    assert [name for name in users if not name.startswith(("settings/", "gateway/", *allowed))] == []
